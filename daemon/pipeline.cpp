#include "daemon/pipeline.h"

#include <algorithm>

#include "daemon/proc_files.h"
#include "libevents/generic_events.h"
#include "libevents/machine.h"
#include "libutil/clock.h"
#include "libutil/text.h"

namespace opaline {
namespace {

// The version of threads that stand for many; real ones count up from 1.
constexpr uint64_t kUnknownThreads = uint64_t{1} << 62;

// A task that has released its number, at the very end of its life, has none.
bool is_real(uint32_t id) { return id != 0 && id != db::kNone; }

}  // namespace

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
      walker_(
          images_, kernel, [this](Process& process) -> JitCode& { return jit_of(process); },
          options_.architecture, options_.byte_order, options_.deepest_stack),
      other_namespace_(!options_.past && is_in_pid_namespace() ? make_marker(db::kOtherNamespaceImage)
                                                               : nullptr) {
  for (const db::Event& event : options_.events) {
    events_.push_back({SliceBuilder(options_.memory.slices / options_.events.size()),
                       UnsampledLedger(event.period), event.period == 0});
    if (event.is_duration)
      events_.back().waits.emplace(events_.back().slice, event.period, event.name == kWallEvent);
  }
}

void Pipeline::accept(const Record& record) {
  if (record.pid == options_.ignored_pid && is_real(record.pid)) return;
  std::visit([&](const auto& body) { on(record, body); }, record.body);
}

int64_t Pipeline::local_time(const Record& record) const {
  return options_.past ? options_.past->end : options_.has_monotonic_times ? record.time : monotonic_now();
}

Task& Pipeline::task_of(const Record& record) {
  if (Task* const task = processes_.find(record.pid, record.tid)) return *task;
  if (record.pid == 0)
    return processes_.add(
        0, record.tid,
        other_namespace_ ? other_namespace_->description.path : std::string(db::kIdleApplication));
  if (record.pid == db::kNone) return processes_.add(record.pid, record.tid, "[exiting]");
  if (options_.past) return processes_.add(record.pid, record.tid, {});
  if (!processes_.has_process(record.pid)) replay_process(record.pid, *this);
  const std::string name = thread_name(record.pid, record.tid);
  Task& task = processes_.add(record.pid, record.tid, name);
  task.has_ended = name.empty();
  return task;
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
  if (is_in_gap_ && is_real(record.pid)) return walker_.walk_kernel_only(sample, *unknown_, round_);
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
  ++event.taken;
  if (record.pid == 0 && (event.waits || (!options_.keeps_idle && !other_namespace_))) return;
  Task& task = task_of(record);
  if (options_.finds_cgroups && task.cgroup_id != sample.cgroup && is_real(record.pid)) {
    processes_.move_to_cgroup(
        task, sample.cgroup,
        sample.cgroup != 0 ? cgroups_.path_of(sample.cgroup) : cgroup_of_process(record.pid));
  }
  // With a copy of the stack, the chain is only the kernel's part.
  const auto chain = sample.word_size == 0 ? sample.chain : std::span<const uint64_t>();
  if (sample.is_switch &&
      (task.has_exited() || !is_real(record.pid) || event.waits->begin_again(task, record.time, chain)))
    return;
  const auto stack = walk(record, sample, task);
  if (sample.is_switch)
    return event.waits->begin(task, is_wanted(task, stack.front()) ? record.time : 0,
                              options_.only_images.empty() ? chain : chain.first(0), stack);

  task.sampled_on(record.event, record.cpu) += sample.period;
  event.ledger.note_period(sample.period);
  const db::Amount amount{event.waits ? event.waits->to_units(static_cast<int64_t>(sample.period)) : 1,
                          event.is_weighted ? sample.period : 0};
  if (amount.samples == 0 || !is_wanted(task, stack.front())) return;
  const std::string& unknown = unknown_->description.path;
  const uint32_t thread =
      is_in_gap_ && is_real(record.pid)
          ? event.slice.thread_id(kUnknownThreads + record.tid,
                                  [&] {
                                    return db::Thread{record.pid, record.tid, unknown, unknown};
                                  })
          : event.slice.thread_id(task.version, [&] { return task.describe(); });
  event.slice.count(thread, options_.separate_cpus ? record.cpu : db::kNone, stack, amount);
}

void Pipeline::on(const Record& record, const SwitchRecord& change) {
  if (auto& waits = events_[record.event].waits) waits->on_switch(record.tid, record.time, change);
}

void Pipeline::find_waiting_threads(uint32_t pid) {
  const ImagePointer marker = make_marker(db::kAlreadyWaitingImage);
  const StackFrame frame{marker.get(), 0};
  for (EventState& event : events_) {
    for (const pid_t task : event.waits ? list_tasks(sformat("/proc/{}/task", pid)) : std::vector<pid_t>()) {
      const Record record{.pid = pid, .tid = static_cast<uint32_t>(task), .time = monotonic_now()};
      if (is_blocked(record.tid)) event.waits->begin(task_of(record), record.time, {}, {&frame, 1});
    }
  }
}

void Pipeline::abandon_waits() {
  for (EventState& event : events_) {
    if (event.waits) event.waits->abandon();
  }
}

void Pipeline::on(const Record& record, const MapRecord& map) {
  if (map.is_kernel) return kernel_.on_record(record);
  if (!is_real(record.pid)) return;
  for (EventState& event : events_) {
    if (event.waits) event.waits->doubt_chains();
  }
  Process& process = *task_of(record).process;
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
    for (EventState& event : events_) event.slice.set_application(task->version, task->process->application);
  }
}

void Pipeline::on(const Record& record, const NameRecord& name) {
  if (!is_real(record.pid)) return;
  if (name.cause == NameRecord::Cause::kRename) task_of(record);
  processes_.on_name(record, name);
}

void Pipeline::on(const Record& record, const ForkRecord& fork) {
  if (is_real(record.pid))
    processes_.on_fork(record, is_real(fork.parent_pid) ? fork : ForkRecord{db::kNone - 1, 0});
}

void Pipeline::on(const Record& record, const ExitRecord& /*exit*/) {
  Task* const task = is_real(record.pid) ? processes_.find(record.pid, record.tid) : nullptr;
  if (task == nullptr) return;
  processes_.on_exit(*task);
  // Java writes its map as it ends, and a container's files go with it.
  if (task->process->jit && record.pid == record.tid) task->process->jit->read_files(0);
}

void Pipeline::on(const Record& record, const TallyRecord& tally) {
  Task* const task = processes_.find(record.pid, record.tid);
  if (task == nullptr) return;
  // If a second tally comes, as can happen after an attach, it then finds nothing left.
  const uint64_t sampled = std::exchange(task->sampled_on(record.event, record.cpu), tally.value);
  db::Thread thread = task->describe();
  if (is_in_gap_) thread.name = thread.application = unknown_->description.path;
  events_[record.event].ledger.note_task(std::move(thread), tally.value, sampled);
}

void Pipeline::on(const Record& record, const LostRecord& lost) {
  EventState& event = events_[record.event];
  (lost.by_hardware ? event.slice.statistics().lost_by_hardware
                    : event.slice.statistics().lost_buffer_full) += lost.count;
  event.ledger.note_lost(lost.count);
  if (event.waits) event.waits->abandon();
  event.taken += lost.count;
}

void Pipeline::on(const Record& record, const ThrottleRecord& /*throttle*/) {
  ++events_[record.event].slice.statistics().throttles;
}

void Pipeline::on(const Record& /*record*/, const GapRecord& /*gap*/) {
  if (std::exchange(is_in_gap_, true)) return;
  processes_.doubt_all();
  for (EventState& event : events_) ++event.slice.statistics().mapping_gaps;
}

void Pipeline::on(const Record& record, const KernelCodeRecord& /*code*/) { kernel_.on_record(record); }

void Pipeline::end_round() {
  ++round_;
  images_.enforce_budget();
}

void Pipeline::add_note(const std::string& note) {
  for (EventState& event : events_) event.slice.add_note(note);
}

bool Pipeline::wants_flush() {
  is_urgent_ |= kernel_.take_urgency();
  return is_urgent_ ||
         std::ranges::any_of(events_, [](const EventState& event) { return event.slice.is_filling(); });
}

void Pipeline::collect_jit_names(int64_t now) {
  for (const auto& jit : jits_) {
    jit->read_files(0);
    for (const NamedRange& name : jit->take_names(now)) {
      for (EventState& event : events_) event.slice.add_symbol(jit->image(), name);
    }
  }
  std::erase_if(jits_, [](const auto& jit) { return jit.use_count() == 1; });
}

std::vector<PendingSlice> Pipeline::take_slices(const db::TimeSpan& time) {
  const int64_t now = options_.past ? time.end : monotonic_now();
  collect_jit_names(now);
  std::vector<PendingSlice> slices;
  for (EventState& event : events_) {
    const StackFrame frame{unsampled_.get(), 0};
    for (auto& [thread, amount] : event.ledger.settle()) {
      event.slice.count(event.slice.add_thread(std::move(thread)), db::kNone, {&frame, 1}, amount);
    }
    if (event.waits) event.waits->settle(now);
    slices.push_back(event.slice.take());
    slices.back().slice.time = time;
  }
  is_urgent_ = false;
  processes_.sweep();
  images_.end_slice();
  return slices;
}

}  // namespace opaline
