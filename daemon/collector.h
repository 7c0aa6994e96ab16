#pragma once

#include <functional>
#include <string>

#include "daemon/live_kernel.h"
#include "daemon/pipeline.h"
#include "daemon/slice_writer.h"
#include "libevents/sampler.h"
#include "libutil/clock.h"

namespace opaline {

inline constexpr size_t kDefaultMaxMemory = 96 << 20;

struct CollectorOptions {
  Target target;
  std::string target_description;
  SamplingRequest sampling;
  size_t buffer_size = 0;
  size_t max_memory = kDefaultMaxMemory;
  int64_t flush_interval = kSecond;
  std::string session_directory = "oprofile_data";
  db::SessionStore::Mode session_mode = db::SessionStore::Mode::kReplace;
  db::Backend backend = db::Backend::kAutomatic;
  bool separate_threads = false;
  bool separate_cpus = false;
  std::string vmlinux;
  SearchPlaces places{.roots = {""}};
};

// One recording, from the kernel's rings to a session. Use from one thread, which must not be kept waiting.
class Collector {
 public:
  // Opens the events and the session, or throws Error. Earlier profiles are untouched until `start`.
  Collector(CollectorOptions options, Notify notify);

  // Learns the processes that are running. With a command, call it before that starts.
  void prepare();
  void start_sampling() { sampler_.start_sampling(); }
  // From here on the session is the current one, and there is a second thread.
  void start();

  // Call `work` when this descriptor is readable, and at this time at the latest.
  [[nodiscard]] int wake_fd() const { return sampler_.wake_fd(); }
  [[nodiscard]] int64_t next_work_time() const { return next_tick_; }
  void work();

  // Stops sampling and saves the rest. `on_stall` is called once if storage does not answer.
  RecordingOutcome finish(const std::function<void()>& on_stall);

 private:
  [[nodiscard]] PipelineOptions pipeline_options() const;
  [[nodiscard]] std::vector<db::Run> describe_runs() const;
  void replay_processes();
  void drain();
  void tick(int64_t now);
  std::vector<PendingSlice> take_slices();

  CollectorOptions options_;
  Notify notify_;
  db::Machine machine_;
  LiveKernel kernel_;
  Sampler sampler_;
  Pipeline pipeline_;
  db::SessionStore store_;
  SliceWriter writer_;
  int64_t slice_begin_ = 0;
  int64_t next_flush_ = 0;
  int64_t next_tick_ = 0;
  int64_t tick_interval_ = 5 * kMillisecond;
  bool has_reported_stall_ = false;
};

}  // namespace opaline
