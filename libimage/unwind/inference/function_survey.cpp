#include "libimage/unwind/inference/function_survey.h"

#include <algorithm>

namespace opaline {
namespace {

class Surveyor {
 public:
  Surveyor(Code& code, Callees& callees, uint64_t start, Budget& budget)
      : code_(code), cpu_(code.cpu), start_(start), walk_(callees.walk_from(start, budget)) {}

  FunctionSurvey run(uint64_t wanted) {
    constexpr uint64_t kLongestFunction = 64 << 10;
    constexpr uint64_t kLongestWayBack = 4 << 10;
    survey_.first_address = start_;
    for (; !walk_.is_done() && survey_.is_sound; walk_.advance()) {
      const PathWalk::Path& path = walk_.path();
      if (!fits_function()) {
        // Once a way out has fitted, the fault is rather with a call that does not return as expected.
        survey_.is_sound = survey_.is_whole() && path.calls > 0;
        walk_.end_path();
        continue;
      }
      // Whether an x86 call has prefixes cannot be told from its end.
      const uint64_t length = walk_.instruction().is_call() ? walk_.instruction().size : 1;
      if (wanted - path.address < length) survey_.at_wanted = path.state;
      if (path.address - start_ < kLongestFunction)
        survey_.last_address = std::max(survey_.last_address, path.address);
      if (start_ - path.address < kLongestWayBack)
        survey_.first_address = std::min(survey_.first_address, path.address);
      survey_.has_varying_stack |= !path.state.height_of(cpu_.sp);
    }
    survey_.has_varying_stack |= walk_.has_seen_stack_vary();
    return std::move(survey_);
  }

 private:
  bool fits_function() {
    const Instruction& instruction = walk_.instruction();
    const FrameState& state = walk_.path().state;
    if (state.height_of(cpu_.sp) > 0) {
      survey_.has_popped_too_much = true;
      return false;
    }
    if (instruction.is_call()) return fits_call();
    if (instruction.flow == Flow::kReturn || instruction.flow == Flow::kTailCall) return fits_return();
    if (instruction.flow != Flow::kIndirectJump) return true;
    const bool is_frameless = is_balanced_return(cpu_, state, instruction);
    survey_.has_tail_call |= is_frameless;
    if (!is_frameless && !survey_.at_switch) survey_.at_switch = state;
    return true;
  }

  bool fits_call() {
    const Instruction& call = walk_.instruction();
    if (is_i386_helper_call(code_, call.callee(), walk_.path().address + call.size)) return true;
    FrameState state = walk_.path().state;
    state.run(call);
    if (cpu_.link != kNoSlot && !state.height_of_saved(cpu_.link)) return false;
    if (cpu_.link == kNoSlot) {
      const std::optional<int32_t> height = state.height_of(cpu_.sp);
      const bool is_aligned = !height || *height % kX86CallAlignment == cpu_.word_size - kX86CallAlignment;
      survey_.has_usual_calls &= is_aligned || state.height_of(cpu_.fp) == -cpu_.word_size;
    }
    survey_.makes_calls = true;
    return true;
  }

  bool fits_return() {
    const FrameState& state = walk_.path().state;
    if (is_balanced_return(cpu_, state, walk_.instruction())) {
      survey_.returns = true;
      return true;
    }
    // The next function's return, after a call that never comes back.
    return state.is_as_at_last_call() &&
           (cpu_.link == kNoSlot || state[cpu_.link].root == Value::kUsedLink) &&
           !walk_.path().is_last_call_sure && walk_.instruction().effects().size() <= 2;
  }

  Code& code_;
  const Cpu& cpu_;
  uint64_t start_;
  PathWalk walk_;
  FunctionSurvey survey_;
};

}  // namespace

FunctionSurvey survey_function(Code& code, Callees& callees, uint64_t start, uint64_t wanted,
                               Budget& budget) {
  return Surveyor(code, callees, start, budget).run(wanted);
}

}  // namespace opaline
