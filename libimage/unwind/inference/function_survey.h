#pragma once

#include <optional>

#include "libimage/unwind/inference/callees.h"

namespace opaline {

// What comes of taking an instruction for the start of a function, and following all that it leads to.
struct FunctionSurvey {
  // Nothing pops more than was pushed, returns to the wrong place, or calls before the link register is safe.
  bool is_sound = true;
  bool returns = false;
  bool has_tail_call = false;  // an indirect jump with no frame open
  bool makes_calls = false;
  bool has_usual_calls = true;  // on x86, with a frame pointer or with the stack at a multiple of 16
  bool has_popped_too_much = false;
  bool has_varying_stack = false;
  // The lowest and highest addresses that it reaches near the start.
  uint64_t first_address = 0;
  uint64_t last_address = 0;
  std::optional<FrameState> at_wanted{};
  std::optional<FrameState> at_switch{};  // an indirect jump from within the frame

  [[nodiscard]] bool is_whole() const { return returns || has_tail_call; }
};

FunctionSurvey survey_function(Code& code, Callees& callees, uint64_t start, uint64_t wanted, Budget& budget);

}  // namespace opaline
