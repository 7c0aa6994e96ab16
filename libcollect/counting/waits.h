#pragma once

#include <span>
#include <vector>

#include "libcollect/counting/event_counter.h"

namespace opaline {

// Counts waiting time. The records of switches divide each thread's life into running and waiting, and
// samples only say to which stack each part goes. So a lost sample costs a stack, and never any time.
class WaitCounter : public EventCounter {
 public:
  struct Settings {
    uint64_t unit = 0;             // nanoseconds in a count
    bool counts_all_time = false;  // running and runnable too, besides blocked
    std::vector<int> cpus;         // where time counts; none for all
    bool selects_images = false;   // so that time without a stack is not wanted
    bool is_of_command = false;
    size_t memory_limit = 0;
  };

  // `tasks` must outlive the counter.
  WaitCounter(Settings settings, TaskDirectory& tasks);

  bool count_without_stack(const Record& record, const SampleRecord& sample, const TaskLabel& label) override;
  void count(const Record& record, const SampleRecord& sample, const TaskLabel& label,
             std::span<const StackFrame> stack) override;
  void accept(const Record& record) override;
  void on_new_mapping() override { ++mappings_; }
  void on_exec(const Record& record, std::optional<uint32_t> former_tid) override;
  void on_rename(const TaskLabel& label) override;
  void begin(std::span<const uint32_t> running_pids, int64_t time) override;
  void end(int64_t time) override;
  PendingSlice take_slice(int64_t now) override;

 private:
  enum class State : uint8_t {
    kRunning,
    kRunnable,
    kBlocked,
    kElsewhere,  // it runs on a CPU that is not sampled, or left one
    kUnknown,    // since records were lost
  };

  // The kernel's count of a thread's switches, which tells whether a loss of records concerned it.
  struct Check {
    int64_t time = 0;
    uint64_t expected = 0;  // that count, plus the switches that were seen since
    uint64_t unseen = 0;    // switches before `time` whose records have not come
  };

  struct Thread {
    uint32_t pid = 0;
    uint32_t tid = 0;
    State state = State::kRunning;
    int64_t since = 0;
    uint64_t ran = 0;     // not yet given to a stack
    uint64_t waited = 0;  // not yet given to `stack`
    std::optional<Check> check{};
    bool has_fresh_stack = false;  // for the switch that comes next

    std::optional<uint64_t> version{};
    db::Thread description{};
    std::vector<StackFrame> stack{};
    std::vector<ImagePointer> images{};  // keeps those of `stack` alive
    // The kernel's chain that gave `stack`, and the number of new mappings until then.
    std::vector<uint64_t> chain{};
    uint64_t mappings = 0;
  };

  // Null for a task whose time does not count.
  Thread* thread_of(const Record& record);
  Thread& add_thread(uint32_t pid, uint32_t tid, int64_t time);
  void on_switch(const Record& record, const SwitchRecord& change);
  void on_life(const Record& record, const LifeRecord& life);
  void check_after_loss(Thread& thread, int64_t loss_time);

  void advance(Thread& thread, int64_t time);
  void note_running(Thread& thread, int64_t time);
  void set_label(Thread& thread, const TaskLabel& label);
  void set_stack(Thread& thread, std::span<const StackFrame> stack);
  void set_marker(Thread& thread, const ImagePointer& marker);
  void charge(Thread& thread, std::span<const StackFrame> stack, uint64_t nanoseconds);
  void charge_marker(Thread& thread, StackFrame marker, uint64_t nanoseconds);
  void pay_waiting(Thread& thread);
  void pay_all(Thread& thread);

  Settings settings_;
  TaskDirectory& tasks_;
  WholeUnits units_;
  HashMap<uint32_t, std::unique_ptr<Thread>> threads_;
  uint64_t mappings_ = 0;  // after a new one, the same chain can be another stack
  bool is_counting_ = false;
  bool has_lost_samples_ = false;
  ImagePointer already_waiting_ = make_marker(db::kAlreadyWaitingImage);
  ImagePointer starting_ = make_marker(db::kStartingImage);
  ImagePointer lost_ = make_marker(db::kLostImage);
  ImagePointer unsampled_ = make_marker(db::kUnsampledImage);
};

}  // namespace opaline
