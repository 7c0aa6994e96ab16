#pragma once

#include <memory>
#include <string>
#include <vector>

#include "libevents/machine.h"
#include "libevents/sampling_plan.h"
#include "libevents/stream.h"

namespace opaline {

struct Target {
  enum class Kind : uint8_t {
    kCommand,  // the children that the calling thread starts from now on
    kProcesses,
    kSystem,
  };

  Kind kind = Kind::kCommand;
  std::vector<pid_t> pids;
  std::vector<int> cpus;          // none for all
  std::string cgroup;             // with kSystem: only the tasks in this one
  bool samples_from_exec = true;  // with kCommand; otherwise from `start_sampling`
};

// All the perf events of one recording. Use from one thread.
class Sampler {
 public:
  // Opens everything, still disabled, or throws Error. A `buffer_size` of 0 chooses one, up to
  // `buffer_budget` for all CPUs together.
  Sampler(Target target, const SamplingRequest& request, size_t buffer_size, size_t buffer_budget,
          Notify notify);

  [[nodiscard]] const SamplingPlan& plan() const { return plan_; }
  [[nodiscard]] const Target& target() const { return target_; }
  // What counters must watch to count what is sampled.
  [[nodiscard]] std::vector<EventScope> counting_scopes() const;
  // Readable when a ring is half full.
  [[nodiscard]] int wake_fd() const { return epoll_.get(); }

  void start_tracking();
  void start_sampling();
  void stop_sampling();
  void drain(RecordSink& sink);
  // Stops sampling, and passes on all that is left.
  void finish(RecordSink& sink);

  // Follows CPUs that come and go, and returns a note for each. Call at intervals.
  std::vector<std::string> follow_hotplug(RecordSink& sink);

  // How long an event has been on a CPU.
  [[nodiscard]] uint64_t running_ns(uint32_t event) const;

 private:
  using Streams = std::vector<std::unique_ptr<Stream>>;

  [[nodiscard]] bool is_sampled(int cpu) const;
  [[nodiscard]] bool is_sampled(const PlannedEvent& event, int cpu) const;
  [[nodiscard]] std::vector<EventScope> trial_scopes() const;
  [[nodiscard]] perf_event_attr for_target(perf_event_attr attr, bool from_exec) const;
  [[nodiscard]] Streams streams_for(int cpu) const;
  // Returns false if the task or CPU has gone.
  bool add_to(Stream& stream, pid_t task) const;
  void open_tallies(pid_t task);
  void attach();
  void choose_ring_size(size_t buffer_size, size_t buffer_budget);
  [[nodiscard]] bool try_map(Stream& stream) const;
  void map_rings();
  void connect(Stream& stream);
  bool open_cpu(int cpu);

  Target target_;
  Notify notify_;
  UniqueFd cgroup_;
  SamplingPlan plan_;
  Streams streams_;
  std::vector<UniqueFd> swap_blockers_;
  size_t cpu_count_ = possible_cpus().size();
  size_t sample_ring_size_ = 0;
  size_t tracking_ring_size_ = 128 << 10;
  UniqueFd epoll_;
  bool is_sampling_ = false;
};

}  // namespace opaline
