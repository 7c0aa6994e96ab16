#pragma once

#include <memory>
#include <vector>

#include "libcollect/collector_options.h"
#include "libcollect/counting/sample_counter.h"
#include "libcollect/processes/cgroups.h"
#include "libcollect/stacks/stack_walker.h"

namespace opaline {

// How --max-memory is shared out, in bytes.
struct MemoryShares {
  explicit MemoryShares(size_t limit);

  size_t rings;
  size_t unwind_tables;
  size_t slices;  // the one being counted; the one being written takes as much again
  size_t segment_tables;
  size_t jit;
};

struct PipelineEvent {
  db::Event description;
  db::StackMode stacks = db::StackMode::kFlat;
  uint64_t kernel_period = 0;  // 0 where it varies, or need not be known
};

struct PipelineOptions {
  std::vector<PipelineEvent> events;
  std::string architecture;
  std::endian byte_order = std::endian::native;
  SearchPlaces places;
  MemoryShares memory;
  bool separate_cpus = false;
  bool has_monotonic_times = true;
  size_t deepest_stack = kDeepestStack;
  size_t longest_chain = kUsualLongestChain;
  std::vector<std::string> only_images{};
  std::vector<int> cpus{};  // those that are sampled; none for all
  bool keeps_idle = true;
  bool is_of_command = false;
  uint32_t ignored_pid = db::kNone;
  std::optional<PastRecording> past{};
};

// Attributes records, which must come in the order of time, and counts them into a slice for each event.
// Use from one thread. It never waits for storage.
class Pipeline : public RecordSink, public TaskDirectory {
 public:
  // `kernel` must outlive the pipeline.
  Pipeline(PipelineOptions options, KernelCode& kernel);

  void accept(const Record& record) override;

  // Call after each drain of the rings.
  void end_round();

  // After a GapRecord no mapping can be trusted, and samples count as unknown until `end_gap`.
  [[nodiscard]] bool is_in_gap() const { return is_in_gap_; }
  void end_gap() { is_in_gap_ = false; }

  TaskLabel label_of(uint32_t pid, uint32_t tid) override;
  std::optional<TaskLabel> label_if_known(uint32_t pid, uint32_t tid) override;
  [[nodiscard]] const ProcessTable& processes() const { return processes_; }
  // The processes whose main threads have ended since the last call, as far as the kernel's events go.
  std::vector<uint32_t> take_ended_processes() { return std::exchange(ended_processes_, {}); }

  // Null for an event that measures waiting.
  SampleCounter* sample_counter(uint32_t event) {
    return dynamic_cast<SampleCounter*>(events_[event].counter.get());
  }
  void begin_sampling(std::span<const uint32_t> running_pids, int64_t time);
  void end_sampling(int64_t time);

  void add_note(const std::string& note);
  // Whether the slices should be taken before their time.
  bool wants_flush();
  std::vector<PendingSlice> take_slices(const db::TimeSpan& time);
  // All the samples that the kernel took so far, kept or lost.
  [[nodiscard]] uint64_t samples_taken(uint32_t event) const { return events_[event].taken; }
  // Of all events, leaving out those of idle CPUs.
  [[nodiscard]] uint64_t busy_samples() const { return busy_samples_; }

 private:
  struct EventState {
    std::unique_ptr<EventCounter> counter;
    bool has_stacks = false;
    uint64_t taken = 0;
  };

  std::unique_ptr<EventCounter> make_counter(uint32_t index);

  void on(const Record& record, const SampleRecord& sample);
  void on(const Record& record, const MapRecord& map);
  void on(const Record& record, const NameRecord& name);
  void on(const Record& record, const ForkRecord& fork);
  void on(const Record& record, const ExitRecord& exit);
  void on(const Record& record, const LostRecord& lost);
  void on(const Record& record, const ThrottleRecord& throttle);
  void on(const Record& record, const GapRecord& gap);
  void on(const Record& record, const KernelCodeRecord& code);
  void on(const Record& /*record*/, const CgroupRecord& cgroup) { cgroups_.add(cgroup.id, cgroup.path); }
  void on(const Record& record, const auto& /*other*/) { events_[record.event].counter->accept(record); }

  // By this machine's monotonic clock, and no earlier than the truth.
  [[nodiscard]] int64_t local_time(const Record& record) const;
  Task& task_of(uint32_t pid, uint32_t tid);
  std::span<const StackFrame> walk(const Record& record, const SampleRecord& sample, Task& task);
  [[nodiscard]] bool is_wanted(const Task& task, const StackFrame& leaf) const;
  JitCode& jit_of(Process& process);
  void collect_jit_names(int64_t now);

  PipelineOptions options_;
  KernelCode& kernel_;
  ImageRegistry images_;
  ProcessTable processes_;
  StackWalker walker_;
  std::vector<EventState> events_;
  CgroupPaths cgroups_;
  std::vector<std::shared_ptr<JitCode>> jits_;
  ImagePointer unknown_ = make_marker(db::kUnknownImage);
  ImagePointer other_namespace_;  // null in the first pid namespace, where pid 0 is the idle task
  std::vector<uint32_t> ended_processes_;
  uint64_t busy_samples_ = 0;
  uint64_t round_ = 1;
  bool is_in_gap_ = false;
  bool is_urgent_ = false;
};

}  // namespace opaline
