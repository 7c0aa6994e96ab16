#pragma once

#include <functional>
#include <string>

#include "daemon/collector_options.h"
#include "daemon/live_kernel.h"
#include "daemon/pipeline.h"
#include "daemon/slice_writer.h"

namespace opaline {

// One recording, from the kernel's rings to a session. Use from one thread, which must not be kept waiting.
class Collector {
 public:
  // Opens the events and the session, or throws Error. Earlier profiles are untouched until `start`.
  Collector(CollectorOptions options, Notify notify);

  // Learns the processes that are running. With a command, call it before that starts.
  void prepare();
  void start_sampling();
  // Until `start_sampling`. The next flush ends the runs.
  void pause();
  [[nodiscard]] bool is_paused() const { return is_paused_; }
  // From here on the session is the current one, and there is a second thread.
  void start();

  // Call `work` when this descriptor is readable, and at this time at the latest.
  [[nodiscard]] int wake_fd() const { return sampler_.wake_fd(); }
  [[nodiscard]] int64_t next_work_time() const { return next_tick_; }
  void work();

  enum class Runs : uint8_t { kGoOn, kEnd };
  // Saves all the samples so far. Then `then` runs on the writer's thread, where it may use `store()`.
  void flush(Runs runs, std::function<void()> then = {});
  SliceWriter& writer() { return writer_; }
  db::SessionStore& store() { return store_; }

  // Stops sampling and saves the rest. `on_stall` is called once if storage does not answer.
  RecordingOutcome finish(const std::function<void()>& on_stall);

 private:
  [[nodiscard]] MemoryShares memory_shares() const;
  [[nodiscard]] PipelineOptions pipeline_options() const;
  std::optional<CounterSet> open_counters();
  db::SessionStore& limited_store();
  [[nodiscard]] std::vector<db::Run> describe_runs() const;
  void replay_processes();
  void drain();
  void tick(int64_t now);
  void add_counters(db::Slice& slice);

  CollectorOptions options_;
  Notify notify_;
  db::Machine machine_;
  LiveKernel kernel_;
  Sampler sampler_;
  std::optional<CounterSet> counters_;
  Pipeline pipeline_;
  db::SessionStore store_;
  SliceWriter writer_;
  int64_t slice_begin_ = 0;
  int64_t next_flush_ = 0;
  int64_t next_tick_ = 0;
  int64_t tick_interval_ = 5 * kMillisecond;
  uint64_t samples_at_tick_ = 0;
  bool is_paused_ = false;
  bool has_open_runs_ = true;
  bool has_reported_stall_ = false;
  bool has_noted_age_ = false;
};

}  // namespace opaline
