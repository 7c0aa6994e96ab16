#pragma once

#include <deque>
#include <vector>

#include "daemon/cgroups.h"
#include "daemon/collector_options.h"
#include "daemon/slice_builder.h"
#include "daemon/stack_walker.h"
#include "daemon/unsampled.h"
#include "daemon/waits.h"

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

struct PipelineOptions {
  std::vector<db::Event> events;
  std::string architecture;
  std::endian byte_order = std::endian::native;
  SearchPlaces places;
  MemoryShares memory;
  bool separate_cpus = false;
  bool has_monotonic_times = true;
  size_t deepest_stack = kDeepestStack;
  std::vector<std::string> only_images{};
  bool keeps_idle = true;
  bool finds_cgroups = false;
  uint32_t ignored_pid = db::kNone;
  std::optional<PastRecording> past{};
};

// Attributes records, which must come in the order of time, and counts them into a slice for each event.
// Use from one thread. It never waits for storage.
class Pipeline : public RecordSink {
 public:
  // `kernel` must outlive the pipeline.
  Pipeline(PipelineOptions options, KernelCode& kernel);

  void accept(const Record& record) override;

  // Call after each drain of the rings.
  void end_round();

  // After a GapRecord no mapping can be trusted, and samples count as unknown until `end_gap`.
  [[nodiscard]] bool is_in_gap() const { return is_in_gap_; }
  void end_gap() { is_in_gap_ = false; }
  [[nodiscard]] std::vector<uint32_t> known_pids() const { return processes_.pids(); }

  // For events that measure waiting: the threads of a process that were blocked before sampling began.
  void find_waiting_threads(uint32_t pid);
  void abandon_waits();

  void add_note(const std::string& note);
  // Whether the slices should be taken before their time.
  bool wants_flush();
  std::vector<PendingSlice> take_slices(const db::TimeSpan& time);
  // All the samples that the kernel took so far, kept or lost.
  [[nodiscard]] uint64_t samples_taken(uint32_t event) const { return events_[event].taken; }

 private:
  struct EventState {
    SliceBuilder slice;
    UnsampledLedger ledger;
    bool is_weighted = false;
    uint64_t taken = 0;
    std::optional<Waits> waits{};
  };

  void on(const Record& record, const SampleRecord& sample);
  void on(const Record& record, const MapRecord& map);
  void on(const Record& record, const NameRecord& name);
  void on(const Record& record, const ForkRecord& fork);
  void on(const Record& record, const ExitRecord& exit);
  void on(const Record& record, const TallyRecord& tally);
  void on(const Record& record, const LostRecord& lost);
  void on(const Record& record, const ThrottleRecord& throttle);
  void on(const Record& record, const GapRecord& gap);
  void on(const Record& record, const KernelCodeRecord& code);
  void on(const Record& record, const SwitchRecord& change);
  void on(const Record& /*record*/, const CgroupRecord& cgroup) { cgroups_.add(cgroup.id, cgroup.path); }
  void on(const Record& /*record*/, const auto& /*other*/) {}

  // By this machine's monotonic clock, and no earlier than the truth.
  [[nodiscard]] int64_t local_time(const Record& record) const;
  Task& task_of(const Record& record);
  std::span<const StackFrame> walk(const Record& record, const SampleRecord& sample, Task& task);
  [[nodiscard]] bool is_wanted(const Task& task, const StackFrame& leaf) const;
  JitCode& jit_of(Process& process);
  void collect_jit_names(int64_t now);

  PipelineOptions options_;
  KernelCode& kernel_;
  ImageRegistry images_;
  ProcessTable processes_;
  StackWalker walker_;
  std::deque<EventState> events_;
  CgroupPaths cgroups_;
  std::vector<std::shared_ptr<JitCode>> jits_;
  ImagePointer unknown_ = make_marker(db::kUnknownImage);
  ImagePointer unsampled_ = make_marker(db::kUnsampledImage);
  ImagePointer other_namespace_;  // null in the first pid namespace, where pid 0 is the idle task
  uint64_t round_ = 1;
  bool is_in_gap_ = false;
  bool is_urgent_ = false;
};

}  // namespace opaline
