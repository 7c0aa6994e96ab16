#pragma once

#include <optional>

#include "libimage/unwind/inference/callees.h"
#include "libimage/unwind/unwind_rule.h"

namespace opaline {

// Follows the code from the instruction at `address` to a return, and sees where that finds the return address
// and the caller's registers. Nothing if no return can be reached.
std::optional<UnwindRule> rule_from_return(Code& code, Callees& callees, uint64_t address, Budget& budget);

}  // namespace opaline
