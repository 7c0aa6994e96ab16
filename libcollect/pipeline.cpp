#include "libcollect/pipeline.h"

#include <algorithm>

#include "libcollect/counting/waits.h"
#include "libcollect/processes/proc_files.h"
#include "libevents/kernel/machine.h"
#include "libevents/naming/generic_events.h"
#include "libutil/clock.h"
#include "libutil/text.h"

namespace opaline {

MemoryShares::MemoryShares(size_t limit) {
  constexpr size_t kFixed = 3 << 20;  // code, kernel names and compression
  const size_t rest = limit - std::min(limit, kFixed);
  rings = rest / 6;
  unwind_tables = rest / 5 * 2;
  slices = rest / 10;
  // A larger table would save little disk.
  segment_tables = std::min<size_t>(rest / 12, 5 << 19);
  jit = rest / 12;
}

Pipeline::Pipeline(PipelineOptions options, KernelCode& kernel)
    : options_(std::move(options)),
      kernel_(kernel),
      images_(options_.places, options_.memory.unwind_tables, options_.past),
      walker_(images_, kernel, [this](Process& process) -> JitCode& { return jit_of(process); },
              options_.architecture, options_.byte_order, {options_.deepest_stack, options_.longest_chain}),
      other_namespace_(!options_.past && is_in_pid_namespace() ? make_marker(db::kOtherNamespaceImage)
                                                               : nullptr) {
  for (uint32_t i = 0; i < options_.events.size(); ++i)
    events_.push_back({make_counter(i), options_.events[i].stacks != db::StackMode::kFlat});
}

std::unique_ptr<EventCounter> Pipeline::make_counter(uint32_t index) {
  const PipelineEvent& event = options_.events[index];
  const size_t memory = options_.memory.slices / options_.events.size();
  if (event.description.is_duration()) {
    const WaitCounter::Settings settings{.unit = event.description.period,
                                         .counts_all_time = event.description.name == kWallEvent,
                                         .cpus = options_.cpus,
                                         .selects_images = !options_.only_images.empty(),
                                         .is_of_command = options_.is_of_command,
                                         .memory_limit = memory};
    return std::make_unique<WaitCounter>(settings, *this);
  }
  const SampleCounter::Settings settings{.event = event.description,
                                         .index = index,
                                         .kernel_period = event.kernel_period,
                                         .separate_cpus = options_.separate_cpus,
                                         .memory_limit = memory};
  return std::make_unique<SampleCounter>(settings, *this);
}

void Pipeline::accept(const Record& record) {
  if (record.pid == options_.ignored_pid && is_real_task(record.pid)) return;
  std::visit([&](const auto& body) { on(record, body); }, record.body);
}

int64_t Pipeline::local_time(const Record& record) const {
  return options_.past ? options_.past->end : options_.has_monotonic_times ? record.time : monotonic_now();
}

Task& Pipeline::task_of(uint32_t pid, uint32_t tid) {
  if (Task* const task = processes_.find(pid, tid)) return *task;
  if (pid == 0)
    return processes_.add(0, tid,
                          std::string(other_namespace_ ? db::kOtherNamespaceImage : db::kIdleApplication));
  if (pid == db::kNone) return processes_.add(pid, tid, "[exiting]");
  if (options_.past) return processes_.add(pid, tid, {});
  if (!processes_.has_process(pid)) replay_process(pid, *this);
  const std::string name = thread_name(pid, tid);
  Task& task = processes_.add(pid, tid, name);
  task.has_ended = name.empty();
  return task;
}

TaskLabel Pipeline::label_of(uint32_t pid, uint32_t tid) {
  return {task_of(pid, tid), is_in_gap_ && is_real_task(pid)};
}

std::optional<TaskLabel> Pipeline::label_if_known(uint32_t pid, uint32_t tid) {
  return processes_.find(pid, tid) == nullptr ? std::nullopt : std::optional(label_of(pid, tid));
}

JitCode& Pipeline::jit_of(Process& process) {
  if (!process.jit) {
    std::optional<PerfMapFile> map;
    if (!options_.past) map = PerfMapFile::of_process(process.pid, to_wall_time(process.started));
    if (options_.past && options_.past->is_this_boot)
      map.emplace(process.pid, to_wall_time(process.started),
                  to_wall_time(options_.past->end) + 10 * kSecond);
    process.jit =
        jits_.emplace_back(std::make_shared<JitCode>(process.pid, std::move(map), options_.memory.jit));
  }
  process.jit->read_files(round_);
  return *process.jit;
}

std::span<const StackFrame> Pipeline::walk(const Record& record, const SampleRecord& sample, Task& task) {
  if (is_in_gap_ && is_real_task(record.pid)) return walker_.walk_kernel_only(sample, *unknown_, round_);
  if (record.pid == 0 && other_namespace_) return walker_.walk_kernel_only(sample, *other_namespace_, round_);
  return walker_.walk(sample, *task.process, options_.past ? record.time : local_time(record), round_);
}

bool Pipeline::is_wanted(const Task& task, const StackFrame& leaf) const {
  return options_.only_images.empty() ||
         std::ranges::any_of(options_.only_images, [&](const std::string& pattern) {
           return matches_pattern(pattern, task.process->application) ||
                  matches_pattern(pattern, leaf.image->description.path);
         });
}

void Pipeline::on(const Record& record, const SampleRecord& sample) {
  EventState& event = events_[record.event];
  const bool is_idle_task = record.pid == 0 && !other_namespace_;
  ++event.taken;
  busy_samples_ += is_idle_task ? 0 : 1;
  const TaskLabel label = label_of(record.pid, record.tid);
  Task& task = label.task;
  if (!options_.is_of_command && !options_.past && task.cgroup_id != sample.cgroup &&
      is_real_task(record.pid)) {
    processes_.move_to_cgroup(
        task, sample.cgroup,
        sample.cgroup != 0 ? cgroups_.path_of(sample.cgroup) : cgroup_of_process(record.pid));
  }
  if (event.counter->count_without_stack(record, sample, label)) return;
  // In a flat profile, chains serve only to tell what the idle task was doing.
  SampleRecord wanted = sample;
  if (!event.has_stacks && !is_idle_task) wanted.chain = {};
  const auto stack = walk(record, wanted, task);
  event.counter->count(record, sample, label, is_wanted(task, stack.front()) ? stack : stack.first(0));
}

void Pipeline::begin_sampling(std::span<const uint32_t> running_pids, int64_t time) {
  for (EventState& event : events_) event.counter->begin(running_pids, time);
}

void Pipeline::end_sampling(int64_t time) {
  for (EventState& event : events_) event.counter->end(time);
}

void Pipeline::on(const Record& record, const MapRecord& map) {
  if (map.is_kernel) return kernel_.on_record(record);
  if (!is_real_task(record.pid)) return;
  for (EventState& event : events_) event.counter->on_new_mapping();
  Process& process = *task_of(record.pid, record.tid).process;
  const Mapping mapping{map.start, map.start + map.size, map.path.starts_with('/') ? map.offset : 0,
                        local_time(record), images_.file_of(map)};
  // A JIT compiler maps its dump only so that profilers learn of it.
  if (mapping.file && base_name(mapping.file->path).starts_with("jit-") &&
      mapping.file->path.ends_with(".dump")) {
    for (const FileRoute& route : images_.routes_to(record.pid, mapping)) {
      UniqueFd fd = open_regular_file(route.path);
      if (fd && is_inode_of(fd.get(), *mapping.file)) return jit_of(process).use_dump(std::move(fd));
    }
  }
  if (const Task* const task = processes_.on_map(record, mapping)) {
    for (EventState& event : events_)
      event.counter->slice().set_application(task->version, task->process->application);
  }
}

void Pipeline::on(const Record& record, const NameRecord& name) {
  if (!is_real_task(record.pid)) return;
  const bool is_rename = name.cause == NameRecord::Cause::kRename;
  if (is_rename) task_of(record.pid, record.tid);  // which finds its process first
  processes_.on_name(record, name);
  for (EventState& event : events_) {
    if (is_rename) event.counter->on_rename(label_of(record.pid, record.tid));
    if (name.cause == NameRecord::Cause::kExec) event.counter->on_exec(record);
  }
}

void Pipeline::on(const Record& record, const ForkRecord& fork) {
  if (is_real_task(record.pid))
    processes_.on_fork(record, is_real_task(fork.parent_pid) ? fork : ForkRecord{db::kNone - 1, 0});
}

void Pipeline::on(const Record& record, const ExitRecord& /*exit*/) {
  Task* const task = is_real_task(record.pid) ? processes_.find(record.pid, record.tid) : nullptr;
  if (task == nullptr) return;
  task->exit_time = local_time(record);
  processes_.on_exit(*task);
  // Java writes its map as it ends, and a container's files go with it.
  if (task->process->jit && record.pid == record.tid) task->process->jit->read_files(0);
  if (record.pid == record.tid && !options_.past) ended_processes_.push_back(record.pid);
}

void Pipeline::on(const Record& record, const LostRecord& lost) {
  EventState& event = events_[record.event];
  db::Statistics& statistics = event.counter->slice().statistics();
  (lost.by_hardware ? statistics.lost_by_hardware : statistics.lost_buffer_full) += lost.count;
  event.taken += lost.count;
  event.counter->accept(record);
}

void Pipeline::on(const Record& record, const ThrottleRecord& throttle) {
  if (throttle.is_over) return;
  EventCounter& counter = *events_[record.event].counter;
  ++counter.slice().statistics().throttles;
  counter.accept(record);
}

void Pipeline::on(const Record& record, const GapRecord& gap) {
  if (gap.kind != GapRecord::Kind::kMappingsAndTasks) return events_[record.event].counter->accept(record);
  if (is_in_gap_) return;
  is_in_gap_ = true;
  processes_.doubt_all();
  for (EventState& event : events_) ++event.counter->slice().statistics().mapping_gaps;
}

void Pipeline::on(const Record& record, const KernelCodeRecord& /*code*/) { kernel_.on_record(record); }

void Pipeline::end_round() {
  ++round_;
  images_.enforce_budget();
}

void Pipeline::add_note(const std::string& note) {
  for (EventState& event : events_) event.counter->slice().add_note(note);
}

bool Pipeline::wants_flush() {
  is_urgent_ |= kernel_.take_urgency();
  return is_urgent_ || std::ranges::any_of(events_, [](const EventState& event) {
           return event.counter->slice().is_filling();
         });
}

void Pipeline::collect_jit_names(int64_t now) {
  for (const auto& jit : jits_) {
    jit->read_files(0);
    for (const NamedRange& name : jit->take_names(now)) {
      for (EventState& event : events_) event.counter->slice().add_symbol(jit->image(), name);
    }
  }
  std::erase_if(jits_, [](const auto& jit) { return jit.use_count() == 1; });
}

std::vector<PendingSlice> Pipeline::take_slices(const db::TimeSpan& time) {
  const int64_t now = options_.past ? time.end : monotonic_now();
  collect_jit_names(now);
  std::vector<PendingSlice> slices;
  for (EventState& event : events_) {
    slices.push_back(event.counter->take_slice(now));
    if (!options_.past) slices.back().idle = IdlePolicy{options_.keeps_idle, event.has_stacks};
    slices.back().slice.time = time;
  }
  is_urgent_ = false;
  processes_.sweep();
  images_.end_slice();
  return slices;
}

}  // namespace opaline
