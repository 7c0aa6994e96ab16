#pragma once

#include <span>
#include <vector>

#include "daemon/process_table.h"
#include "daemon/slice_builder.h"

namespace opaline {

// Charges the time that threads spend off the CPU to the stacks with which they left it, in whole units.
// Use from the draining thread.
class Waits {
 public:
  // `slice` must outlive this.
  Waits(SliceBuilder& slice, uint64_t unit, bool counts_preemption)
      : slice_(slice), unit_(static_cast<int64_t>(unit)), counts_preemption_(counts_preemption) {}

  // Most threads block in the same place again and again. Returns false if this one's stack must be walked.
  bool begin_again(const Task& task, int64_t time, std::span<const uint64_t> chain);
  void begin(const Task& task, int64_t time, std::span<const uint64_t> chain,
             std::span<const StackFrame> stack);
  void on_switch(uint32_t tid, int64_t time, const SwitchRecord& change);
  // After a change of mappings, the same chain can be another stack.
  void doubt_chains() { ++epoch_; }
  // After records were lost, any wait may have ended unseen.
  void abandon();
  // Counts all that is due, also of the waits that go on.
  void settle(int64_t now);

  // For time on the CPU.
  uint64_t to_units(int64_t nanoseconds);

 private:
  struct Wait {
    int64_t since = 0;  // 0 while it runs
    int64_t due = 0;
    uint64_t version = 0;
    uint64_t epoch = 0;
    std::vector<uint64_t> chain;
    std::vector<StackFrame> stack;
    std::vector<ImagePointer> images;  // keeps those of `stack` alive
    db::Thread thread;
  };

  void pay(Wait& wait);

  SliceBuilder& slice_;
  int64_t unit_;
  bool counts_preemption_;
  int64_t remainder_ = 0;
  uint64_t epoch_ = 1;
  HashMap<uint32_t, Wait> waits_;  // by thread
};

}  // namespace opaline
