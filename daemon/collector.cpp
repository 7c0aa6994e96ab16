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
      sampler_(options_.target, options_.sampling, options_.buffer_size, memory_shares().rings, notify_),
      counters_(open_counters()),
      pipeline_(pipeline_options(), kernel_),
      store_(options_.session_directory, options_.session_mode, options_.backend),
      writer_(limited_store(), describe_runs(), kernel_, memory_shares().segment_tables, notify_) {}

MemoryShares Collector::memory_shares() const {
  MemoryShares shares(options_.max_memory);
  // One slice must be small beside the whole store.
  if (options_.max_size != 0)
    shares.slices = static_cast<size_t>(std::min<uint64_t>(shares.slices, options_.max_size));
  return shares;
}

PipelineOptions Collector::pipeline_options() const {
  const SamplingPlan& plan = sampler_.plan();
  PipelineOptions options{.architecture = machine_.architecture,
                          .places = options_.places,
                          .memory = memory_shares(),
                          .separate_cpus = options_.separate_cpus,
                          .has_monotonic_times = plan.level >= KernelLevel::kClockChoice,
                          .deepest_stack = options_.deepest_stack,
                          .only_images = options_.only_images,
                          .keeps_idle = options_.sampling.keeps_idle,
                          .finds_cgroups = options_.target.kind != Target::Kind::kCommand};
  for (const PlannedEvent& event : plan.events) options.events.push_back(event.description);
  // The command inherits its events from this process.
  if (options_.target.kind == Target::Kind::kCommand) options.ignored_pid = static_cast<uint32_t>(getpid());
  return options;
}

std::optional<CounterSet> Collector::open_counters() {
  if (options_.counters.empty()) return std::nullopt;
  const CounterRequest request{.specs = options_.counters,
                               .scopes = sampler_.counting_scopes(),
                               .from_exec = options_.target.kind == Target::Kind::kCommand};
  return std::optional<CounterSet>(std::in_place, request, options_.read_point, notify_);
}

db::SessionStore& Collector::limited_store() {
  if (options_.max_size != 0)
    store_.limit_size(options_.max_size, sampler_.plan().events.size(), memory_shares().segment_tables);
  return store_;
}

std::vector<db::Run> Collector::describe_runs() const {
  std::vector<db::Run> runs;
  for (const PlannedEvent& event : sampler_.plan().events) {
    runs.push_back({0, event.description, machine_, options_.target_description, sampler_.plan().stacks,
                    options_.separate_threads});
  }
  if (counters_)
    std::ranges::transform(counters_->counters(), std::back_inserter(runs.front().counters), &Counter::name);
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

void Collector::start_sampling() {
  // What was counted during a pause belongs to no slice.
  if (is_paused_ && !has_open_runs_) flush(Runs::kEnd);
  is_paused_ = false;
  has_open_runs_ = true;
  sampler_.start_sampling();
  for (const pid_t pid : options_.target.pids) pipeline_.find_waiting_threads(static_cast<uint32_t>(pid));
}

void Collector::pause() {
  sampler_.stop_sampling();
  is_paused_ = true;
}

void Collector::start() {
  slice_begin_ = time_since_boot();
  next_tick_ = monotonic_now();
  next_flush_ = next_tick_ + options_.flush_interval;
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
// sake of short commands. On an idle machine they are most of the daemon's cost, so there they are rarer.
void Collector::tick(int64_t now) {
  constexpr int64_t kLongestTick = kSecond / 2;
  const int64_t usual_interval = std::clamp(options_.flush_interval / 10, 10 * kMillisecond, kLongestTick);
  if (tick_interval_ == usual_interval) {
    for (const std::string& note : sampler_.follow_hotplug(pipeline_)) pipeline_.add_note(note);
  }
  const uint64_t samples = pipeline_.samples_taken(0);
  const bool is_idle = samples - std::exchange(samples_at_tick_, samples) < 3;
  next_tick_ = now + tick_interval_ * (is_idle && tick_interval_ == kLongestTick ? 2 : 1);
  if (next_flush_ > now) next_tick_ = std::min(next_tick_, next_flush_);
  tick_interval_ = std::min(tick_interval_ * 2, usual_interval);

  const bool is_stalled = writer_.stalled_for() != 0 && writer_.outcome().failure.empty();
  if (is_stalled && !has_reported_stall_) {
    notify_(sformat("the storage of {} does not answer; sampling goes on in memory", store_.directory()));
  }
  has_reported_stall_ = is_stalled;
}

void Collector::add_counters(db::Slice& slice) {
  std::vector<CounterValue> values(counters_->counters().size());
  counters_->read(options_.read_point, values);
  for (const CounterValue& value : values) {
    slice.counters.push_back(value.state == CounterValue::State::kCounted ? value.count : db::kUnknownCount);
    if (value.age != 0 && !std::exchange(has_noted_age_, true)) slice.notes.push_back(value.describe_age());
  }
}

void Collector::flush(Runs runs, std::function<void()> then) {
  drain();
  const int64_t now = time_since_boot();
  next_flush_ = monotonic_now() + options_.flush_interval;
  std::vector<PendingSlice> slices =
      pipeline_.take_slices({std::exchange(slice_begin_, now), now, wall_now()});
  if (counters_) add_counters(slices.front().slice);
  if (is_paused_) pipeline_.abandon_waits();
  const bool ends = runs == Runs::kEnd || is_paused_;
  for (uint32_t i = 0; i < slices.size() && ends; ++i) {
    db::Slice& slice = slices[i].slice;
    slice.ends_run = true;
    slice.statistics.running_ns = sampler_.running_ns(i);
    slice.statistics.taken = pipeline_.samples_taken(i);
  }
  if (!std::exchange(has_open_runs_, !is_paused_) && is_paused_) slices.clear();
  writer_.submit(std::move(slices), std::move(then));
}

void Collector::work() {
  drain();
  const int64_t now = monotonic_now();
  if (now >= next_tick_) tick(now);
  if ((now >= next_flush_ || pipeline_.wants_flush()) && writer_.wait_until_idle(0)) flush(Runs::kGoOn);
}

RecordingOutcome Collector::finish(const std::function<void()>& on_stall) {
  sampler_.finish(pipeline_);
  flush(Runs::kEnd);
  writer_.end();
  for (bool has_called = false; !writer_.wait_until_idle(kSecond);) {
    if (writer_.stalled_for() != 0 && !std::exchange(has_called, true)) on_stall();
  }
  return writer_.outcome();
}

}  // namespace opaline
