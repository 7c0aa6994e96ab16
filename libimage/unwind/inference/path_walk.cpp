#include "libimage/unwind/inference/path_walk.h"

namespace opaline {

PathWalk::PathWalk(Code& code, Budget& budget, uint64_t start, OutcomeOf outcome_of)
    : code_(code), budget_(budget), outcome_of_(std::move(outcome_of)), path_(Path{start, FrameState(code)}) {
  visited_.reserve(64);
  enter_instruction();
}

void PathWalk::advance() {
  if (is_ended_) {
    path_.reset();
  } else {
    leave_instruction();
  }
  is_ended_ = false;
  if (path_) enter_instruction();
  while (!path_ && !waiting_.empty()) {
    resume_waiting_path();
    if (path_) enter_instruction();
  }
}

void PathWalk::enter_instruction() {
  if (budget_.is_spent()) {
    is_incomplete_ = true;
    waiting_.clear();
    return path_.reset();
  }
  budget_.spend(1);
  if (path_->state.has_left_function()) return path_.reset();
  const auto [visit, is_new] = visited_.try_emplace(path_->address, path_->state.sp());
  if (!is_new) {
    has_seen_stack_vary_ |= visit->second != path_->state.sp();
    return path_.reset();
  }
  instruction_ = code_.at(path_->address);
}

void PathWalk::leave_instruction() {
  const uint64_t address = path_->address;
  if (instruction_.bypass != 0) branch_to(address + instruction_.bypass);
  path_->state.run(instruction_);
  path_->address = address + instruction_.size;
  switch (instruction_.flow) {
    case Flow::kNext:
    case Flow::kPadding:
      return;
    case Flow::kJump:
      path_->address = instruction_.target;
      return;
    case Flow::kBranch:
      return branch_to(instruction_.target);
    case Flow::kCall:
    case Flow::kIndirectCall:
      if (has_room()) waiting_.push_back({std::move(*path_), true, instruction_.callee()});
      return path_.reset();
    default:
      return path_.reset();
  }
}

void PathWalk::branch_to(uint64_t address) {
  constexpr uint64_t kLongestProbingLoop = 32;
  const auto visit = visited_.find(address);
  if (visit == visited_.end()) {
    if (!has_room()) return;
    waiting_.push_front({*path_});
    waiting_.front().path.address = address;
  } else if (visit->second != path_->state.sp()) {
    has_seen_stack_vary_ = true;
    // A loop that takes a large frame page by page.
    if (path_->address - address <= kLongestProbingLoop) path_->state.forget_stack_pointer();
  }
}

bool PathWalk::has_room() {
  constexpr size_t kMostWaiting = 1024;  // of up to 2 KB each
  is_incomplete_ |= waiting_.size() == kMostWaiting;
  return waiting_.size() < kMostWaiting;
}

void PathWalk::resume_waiting_path() {
  Waiting next = std::move(waiting_.front());
  waiting_.pop_front();
  if (visited_.contains(next.path.address) && next.follows_call) return;
  const bool goes_on = !next.follows_call || return_from_call(next);
  if (goes_on) path_ = std::move(next.path);
}

// Returns false if the call does not return.
bool PathWalk::return_from_call(Waiting& call) {
  constexpr uint64_t kFunctionAlignment = 16;
  Path& path = call.path;
  const CallOutcome outcome = outcome_of_ ? outcome_of_(call.callee, path.address) : CallOutcome();
  const bool is_sure = outcome.returns == CallOutcome::Returns::kYes;
  if (outcome.returns == CallOutcome::Returns::kNever) return false;
  if (outcome_of_ && !is_sure && code_.is_literal(path.address)) return false;

  uint64_t next = path.address;
  Instruction following = code_.at(next);
  while (following.flow == Flow::kPadding && next - path.address < kFunctionAlignment) {
    next += following.size;
    following = code_.at(next);
  }
  const bool is_padded = next != path.address;
  // Elsewhere the link register shows when another function begins.
  const bool is_before_function = code_.cpu.link == kNoSlot && next % kFunctionAlignment == 0 &&
                                  code_.may_open_frame(following) && following.effects().size() > 1;
  if (is_before_function && (is_padded || code_.cpu.machine == EM_X86_64)) return false;
  path.is_doubtful |= (is_padded || is_before_function) && !is_sure;
  path.is_last_call_sure = is_sure;
  if (!is_sure && !path.height_at_unsure_call)
    path.height_at_unsure_call = path.state.height_of(code_.cpu.sp);
  path.state.return_from_call(outcome.arguments_popped);
  ++path.calls;
  return true;
}

}  // namespace opaline
