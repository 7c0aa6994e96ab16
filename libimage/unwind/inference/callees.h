#pragma once

#include <functional>
#include <vector>

#include "libimage/unwind/inference/call_alignment.h"
#include "libimage/unwind/inference/path_walk.h"

namespace opaline {

// What is known of the functions that a file calls directly. Each is looked at once.
class Callees {
 public:
  // `code` must outlive this object.
  explicit Callees(Code& code) : code_(code) {}
  Callees(const Callees&) = delete;
  Callees& operator=(const Callees&) = delete;

  CallOutcome outcome_of(uint64_t target, Budget& budget);
  // A walk that does not go on after calls that never return.
  PathWalk walk_from(uint64_t start, Budget& budget);

  // Whether a call of `target` can run the code at `address` in the same frame, tail calls included.
  // No address stands for code in another file.
  bool can_lead_to(uint64_t target, std::optional<uint64_t> address);

  [[nodiscard]] size_t memory() const;

 private:
  struct Range {
    uint64_t start = 0;
    uint64_t end = 0;
  };
  struct Reach {
    bool is_anywhere = false;
    bool may_leave_file = false;
    std::vector<Range> ranges{};
  };

  // How much is asked about the calls that a function makes itself.
  enum class Depth : uint8_t { kAlone, kWithCallees };

  CallOutcome outcome_alone(uint64_t target, Budget& budget);
  CallOutcome call_alone(std::optional<uint64_t> target, uint64_t return_address, Budget& budget);
  CallOutcome outcome_of_call(std::optional<uint64_t> target, uint64_t return_address, Depth depth,
                              Budget& budget);
  CallOutcome find_outcome(uint64_t target, Depth depth, Budget& budget);
  bool may_leave_file(uint64_t target);
  Reach find_reach(uint64_t target);

  Code& code_;
  CallAlignment alignment_{code_, std::bind_front(&Callees::call_alone, this)};
  HashMap<uint64_t, CallOutcome> outcomes_alone_;
  HashMap<uint64_t, CallOutcome> outcomes_;
  HashMap<uint64_t, Reach> reaches_;
  size_t ranges_ = 0;
};

// Whether a return or a jump leaves for the function's caller, with its frame gone. `state` is that before
// it.
bool is_balanced_return(const Cpu& cpu, FrameState state, const Instruction& instruction);

}  // namespace opaline
