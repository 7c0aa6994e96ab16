#include "libimage/unwind/inference/callees.h"

#include <algorithm>

#include "libimage/elf/plt.h"

namespace opaline {
namespace {

using Returns = CallOutcome::Returns;

constexpr size_t kLongestCallee = 4000;  // in instructions

bool never_returns(std::string_view stub) {
  constexpr auto kNames = std::to_array<std::string_view>({"_Exit",
                                                           "_Unwind_Resume",
                                                           "_ZSt9terminatev",
                                                           "__assert_fail",
                                                           "__chk_fail",
                                                           "__cxa_bad_cast",
                                                           "__cxa_bad_typeid",
                                                           "__cxa_call_unexpected",
                                                           "__cxa_end_cleanup",
                                                           "__cxa_rethrow",
                                                           "__cxa_throw",
                                                           "__cxa_throw_bad_array_new_length",
                                                           "__longjmp_chk",
                                                           "__stack_chk_fail",
                                                           "_exit",
                                                           "_longjmp",
                                                           "abort",
                                                           "err",
                                                           "errx",
                                                           "exit",
                                                           "longjmp",
                                                           "pthread_exit",
                                                           "siglongjmp",
                                                           "verr",
                                                           "verrx"});
  const std::string_view name = stub.substr(0, stub.find('@'));
  const bool is_thrower = name.starts_with("_ZSt") && name.find("__throw_") != std::string_view::npos;
  return is_thrower || std::ranges::find(kNames, name) != kNames.end();
}

bool is_stub_that_never_returns(const ElfFile& file, uint64_t address) {
  const auto stubs = find_plt_stubs(file, {&address, 1});
  return !stubs.empty() && never_returns(stubs.front().name);
}

// V8's routines move their return address up before they return.
std::optional<int32_t> arguments_popped(const Cpu& cpu, const FrameState& state, const Instruction& exit) {
  if (cpu.link != kNoSlot) return 0;
  return state.height_of(cpu.sp) == 0 ? std::optional(exit.arguments_popped) : std::nullopt;
}

bool jumps_anywhere(const Instruction& instruction) {
  return instruction.flow == Flow::kIndirectJump || instruction.flow == Flow::kTailCall;
}

}  // namespace

bool is_balanced_return(const Cpu& cpu, FrameState state, const Instruction& instruction) {
  state.run(instruction);
  if (instruction.flow != Flow::kReturn) return state.is_balanced();
  if (cpu.link == kNoSlot) return state[cpu.pc] == Value{cpu.sp}.loaded();
  return state.height_of(cpu.sp) == 0 && state[cpu.pc] == Value{cpu.link};
}

CallOutcome Callees::outcome_alone(uint64_t target, Budget& budget) {
  if (const auto known = outcomes_alone_.find(target); known != outcomes_alone_.end()) return known->second;
  // The answer must not depend on who asks first, so it has a budget of its own.
  Budget own(kLongestCallee);
  const CallOutcome outcome = find_outcome(target, Depth::kAlone, own);
  budget.spend(kLongestCallee - own.left());
  return outcomes_alone_[target] = outcome;
}

CallOutcome Callees::outcome_of(uint64_t target, Budget& budget) {
  constexpr size_t kWithItsCallees = 4 * kLongestCallee;
  const CallOutcome alone = outcome_alone(target, budget);
  if (alone.returns != Returns::kPerhaps) return alone;
  if (const auto known = outcomes_.find(target); known != outcomes_.end()) return known->second;
  Budget own(kWithItsCallees);
  const CallOutcome outcome = find_outcome(target, Depth::kWithCallees, own);
  budget.spend(kWithItsCallees - own.left());
  return outcomes_[target] = outcome;
}

CallOutcome Callees::call_alone(std::optional<uint64_t> target, uint64_t return_address, Budget& budget) {
  if (is_i386_helper_call(code_, target, return_address)) return {Returns::kYes};
  return target ? outcome_alone(*target, budget) : CallOutcome();
}

CallOutcome Callees::outcome_of_call(std::optional<uint64_t> target, uint64_t return_address, Depth depth,
                                     Budget& budget) {
  const CallOutcome outcome = target && depth == Depth::kWithCallees
                                  ? outcome_of(*target, budget)
                                  : call_alone(target, return_address, budget);
  if (outcome.returns != Returns::kPerhaps || code_.cpu.machine != EM_386) return outcome;
  return alignment_.expected_at(return_address, budget);
}

// Mostly the function's own calls need no look: past the end of a function, no return is balanced.
CallOutcome Callees::find_outcome(uint64_t target, Depth depth, Budget& budget) {
  const auto nested = [&](std::optional<uint64_t> callee, uint64_t return_address) {
    return outcome_of_call(callee, return_address, Depth::kAlone, budget);
  };
  const bool may_miss_pops = depth == Depth::kAlone && code_.cpu.machine == EM_386;
  bool may_return = false;
  PathWalk walk(code_, budget, target, depth == Depth::kAlone ? PathWalk::OutcomeOf() : nested);
  for (; !walk.is_done(); walk.advance()) {
    const Instruction& instruction = walk.instruction();
    const PathWalk::Path& path = walk.path();
    if (instruction.flow == Flow::kReturn) {
      if (is_balanced_return(code_.cpu, path.state, instruction))
        return {Returns::kYes, arguments_popped(code_.cpu, path.state, instruction)};
      may_return |= path.calls == 0 || may_miss_pops;
    } else if (instruction.flow == Flow::kTailCall) {
      if (path.calls == 0 && is_stub_that_never_returns(code_.file, code_.without_mode(path.address)))
        continue;
      may_return |= is_balanced_return(code_.cpu, path.state, instruction);
    } else if (instruction.flow == Flow::kIndirectJump) {
      // `longjmp` takes the stack pointer from elsewhere.
      may_return |= path.state.sp().loads == 0 && !path.is_doubtful;
    }
  }
  return {may_return || walk.is_incomplete() ? Returns::kPerhaps : Returns::kNever};
}

PathWalk Callees::walk_from(uint64_t start, Budget& budget) {
  return {code_, budget, start, [this, &budget](std::optional<uint64_t> target, uint64_t return_address) {
            return outcome_of_call(target, return_address, Depth::kWithCallees, budget);
          }};
}

bool Callees::can_lead_to(uint64_t target, std::optional<uint64_t> address) {
  const auto [entry, is_new] = reaches_.try_emplace(target);
  if (is_new) {
    entry.value() = find_reach(target);
    ranges_ += entry->second.ranges.capacity();
  }
  if (!address) return entry->second.may_leave_file;
  const auto holds_address = [&](const Range& range) {
    return address >= range.start && address < range.end;
  };
  return entry->second.is_anywhere || std::ranges::any_of(entry->second.ranges, holds_address);
}

// Unlike the search for the reach, this stops at calls that never return.
bool Callees::may_leave_file(uint64_t target) {
  Budget budget(4 * kLongestCallee);
  PathWalk walk = walk_from(target, budget);
  while (!walk.is_done() && !jumps_anywhere(walk.instruction())) walk.advance();
  return !walk.is_done() || walk.is_incomplete();
}

Callees::Reach Callees::find_reach(uint64_t target) {
  constexpr uint64_t kLargestGap = 16;  // padding within a function
  std::vector<Range> parts;
  Budget budget(kLongestCallee);
  PathWalk walk(code_, budget, target);
  for (; !walk.is_done(); walk.advance()) {
    const Instruction& instruction = walk.instruction();
    if (jumps_anywhere(instruction)) return {.is_anywhere = true, .may_leave_file = may_leave_file(target)};
    const uint64_t start = code_.without_mode(walk.path().address);
    parts.push_back({start, start + instruction.size});
  }
  if (walk.is_incomplete()) return {.is_anywhere = true, .may_leave_file = true};
  std::ranges::sort(parts, {}, &Range::start);
  Reach reach;
  for (const Range& part : parts) {
    if (reach.ranges.empty() || part.start > reach.ranges.back().end + kLargestGap)
      reach.ranges.push_back(part);
    reach.ranges.back().end = part.end;
  }
  return reach;
}

size_t Callees::memory() const {
  return (outcomes_alone_.bucket_count() + outcomes_.bucket_count()) * 24 + alignment_.memory() +
         reaches_.bucket_count() * 48 + ranges_ * sizeof(Range);
}

}  // namespace opaline
