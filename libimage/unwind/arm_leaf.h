#pragma once

#include <optional>
#include <string_view>

#include "libimage/unwind/unwind_rule.h"

namespace opaline {

// The rule for an interrupted instruction in ARM or Thumb code. Exception tables describe only a function's
// body, so this reads ahead to the next call, prologue or return, and sees how the stack gets there.
// `code` surrounds the instruction, which is at `position`, and starts at a multiple of 4.
std::optional<UnwindRule> arm_leaf_rule(std::string_view code, size_t position,
                                        std::optional<UnwindRule> body_rule);

}  // namespace opaline
