#include "daemon/collector.h"

#include <algorithm>

#include "daemon/proc_files.h"
#include "libevents/machine.h"
#include "libutil/text.h"

namespace opaline {

Collector::Collector(CollectorOptions options, Notify notify)
    : options_(std::move(options)),
      notify_(std::move(notify)),
      machine_(describe_machine()),
      kernel_(options_.vmlinux),
      sampler_(options_.target, options_.sampling, options_.buffer_size,
               MemoryShares(options_.max_memory).rings, notify_),
      pipeline_(pipeline_options(), kernel_),
      store_(options_.session_directory, options_.session_mode, options_.backend),
      writer_(store_, describe_runs(), kernel_, MemoryShares(options_.max_memory).segment_tables, notify_) {}

PipelineOptions Collector::pipeline_options() const {
  PipelineOptions options{.architecture = machine_.architecture,
                          .places = options_.places,
                          .memory = MemoryShares(options_.max_memory),
                          .separate_cpus = options_.separate_cpus,
                          .has_monotonic_times = sampler_.plan().level >= KernelLevel::kClockChoice};
  for (const PlannedEvent& event : sampler_.plan().events) options.events.push_back(event.description);
  // The command inherits its events from this process.
  if (options_.target.kind == Target::Kind::kCommand) options.ignored_pid = static_cast<uint32_t>(getpid());
  return options;
}

std::vector<db::Run> Collector::describe_runs() const {
  std::vector<db::Run> runs;
  for (const PlannedEvent& event : sampler_.plan().events) {
    runs.push_back({db::random_id(), event.description, machine_, options_.target_description,
                    sampler_.plan().stacks, options_.separate_threads});
  }
  return runs;
}

void Collector::replay_processes() {
  std::vector<uint32_t> pids = pipeline_.known_pids();
  for (const pid_t pid :
       options_.target.kind == Target::Kind::kSystem ? list_tasks("/proc") : options_.target.pids) {
    pids.push_back(static_cast<uint32_t>(pid));
  }
  std::ranges::sort(pids);
  pids.erase(std::unique(pids.begin(), pids.end()), pids.end());
  for (const uint32_t pid : pids) {
    if (pid != 0) replay_process(pid, pipeline_);
  }
}

void Collector::prepare() {
  // In this order, any change that the look at /proc misses comes as a record.
  sampler_.start_tracking();
  replay_processes();
}

void Collector::start() {
  slice_begin_ = next_tick_ = monotonic_now();
  next_flush_ = slice_begin_ + options_.flush_interval;
  writer_.start();
}

void Collector::drain() {
  sampler_.drain(pipeline_);
  if (pipeline_.is_in_gap()) {
    replay_processes();
    sampler_.drain(pipeline_);  // the samples taken before /proc was read
    pipeline_.end_gap();
  }
  pipeline_.end_round();
}

// Ticks are frequent so that a program's file is opened while it still runs, and more so at first, for the
// sake of short commands.
void Collector::tick(int64_t now) {
  const int64_t usual_interval = options_.flush_interval / 10;
  if (tick_interval_ == usual_interval) {
    for (const std::string& note : sampler_.follow_hotplug(pipeline_)) pipeline_.add_note(note);
  }
  next_tick_ = now + tick_interval_;
  if (next_flush_ > now) next_tick_ = std::min(next_tick_, next_flush_);
  tick_interval_ = std::min(tick_interval_ * 2, usual_interval);

  const bool is_stalled = writer_.is_stalled();
  if (is_stalled && !has_reported_stall_) {
    notify_(sformat("the storage of {} does not answer; sampling goes on in memory", store_.directory()));
  }
  has_reported_stall_ = is_stalled;
}

std::vector<PendingSlice> Collector::take_slices() {
  const int64_t now = monotonic_now();
  next_flush_ = now + options_.flush_interval;
  return pipeline_.take_slices({std::exchange(slice_begin_, now), now, wall_now()});
}

void Collector::work() {
  drain();
  const int64_t now = monotonic_now();
  if (now >= next_tick_) tick(now);
  if ((now >= next_flush_ || pipeline_.wants_flush()) && writer_.is_idle()) writer_.submit(take_slices());
}

RecordingOutcome Collector::finish(const std::function<void()>& on_stall) {
  sampler_.finish(pipeline_);
  std::vector<PendingSlice> slices = take_slices();
  for (uint32_t i = 0; i < slices.size(); ++i) {
    db::Slice& slice = slices[i].slice;
    slice.ends_run = true;
    slice.statistics.running_ns = sampler_.running_ns(i);
    slice.statistics.taken = pipeline_.samples_taken(i);
  }
  writer_.submit(std::move(slices));
  for (bool has_called = false; !writer_.wait_until_idle(kSecond);) {
    if (writer_.is_stalled() && !std::exchange(has_called, true)) on_stall();
  }
  return writer_.outcome();
}

}  // namespace opaline
