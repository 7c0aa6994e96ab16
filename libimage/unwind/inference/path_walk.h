#pragma once

#include <algorithm>
#include <deque>
#include <functional>

#include "libimage/unwind/inference/frame_state.h"

namespace opaline {

// How many more instructions one question may look at. The code is untrusted.
class Budget {
 public:
  explicit Budget(size_t instructions) : left_(instructions) {}
  void spend(size_t instructions) { left_ -= std::min(left_, instructions); }
  [[nodiscard]] bool is_spent() const { return left_ == 0; }
  [[nodiscard]] size_t left() const { return left_; }

 private:
  size_t left_;
};

// What a caller can expect of a function.
struct CallOutcome {
  enum class Returns : uint8_t { kPerhaps, kYes, kNever };
  Returns returns = Returns::kPerhaps;
  std::optional<int32_t> arguments_popped = 0;  // in bytes; nothing if it varies
};

// Visits each instruction that can run after a first one, once, with the state in which it is reached. It
// steps over calls. One that never returns may be followed by anything, so paths with fewer calls come first.
class PathWalk {
 public:
  // An indirect call has no target.
  using OutcomeOf = std::function<CallOutcome(std::optional<uint64_t> target, uint64_t return_address)>;

  struct Path {
    uint64_t address = 0;
    FrameState state;  // before the instruction
    uint32_t calls = 0;
    std::optional<int32_t> height_at_unsure_call{};  // of the stack pointer, at the first one
    bool is_last_call_sure = true;                   // known to return
    bool is_doubtful = false;  // has passed a call of which the compiler may know that it does not return
  };

  // `code` and `budget` must outlive the walk. Without `outcome_of`, any function may return,
  // even to what looks like data.
  PathWalk(Code& code, Budget& budget, uint64_t start, OutcomeOf outcome_of = {});

  // Moves on. `path()` and `instruction()` are valid until it is done.
  void advance();
  [[nodiscard]] bool is_done() const { return !path_; }
  [[nodiscard]] const Path& path() const { return *path_; }
  [[nodiscard]] const Instruction& instruction() const { return instruction_; }
  // Makes `advance` leave out what follows this instruction.
  void end_path() { is_ended_ = true; }

  // Whether paths were left out for lack of budget or room.
  [[nodiscard]] bool is_incomplete() const { return is_incomplete_; }
  // Whether paths met with different stack pointers.
  [[nodiscard]] bool has_seen_stack_vary() const { return has_seen_stack_vary_; }

 private:
  struct Waiting {
    Path path;
    bool follows_call = false;
    std::optional<uint64_t> callee{};
  };

  void leave_instruction();
  void branch_to(uint64_t address);
  [[nodiscard]] bool has_room();
  void resume_waiting_path();
  bool return_from_call(Waiting& call);
  void enter_instruction();

  Code& code_;
  Budget& budget_;
  OutcomeOf outcome_of_;
  std::optional<Path> path_;
  Instruction instruction_;
  std::deque<Waiting> waiting_;
  HashMap<uint64_t, Value> visited_;  // with the stack pointer
  bool is_ended_ = false;
  bool is_incomplete_ = false;
  bool has_seen_stack_vary_ = false;
};

}  // namespace opaline
