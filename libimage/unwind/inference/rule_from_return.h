#pragma once

#include <optional>

#include "libimage/unwind/inference/callees.h"
#include "libimage/unwind/unwind_rule.h"

namespace opaline {

// Follows the code from an instruction to a return, and sees where that finds the return address and the
// caller's registers. A walk also ends at an instruction whose rule is known, so long unrolled code is
// followed about once, however many samples fall in it.
class RuleFromReturn {
 public:
  // Both must outlive this object.
  RuleFromReturn(Code& code, Callees& callees) : code_(code), callees_(callees) {}

  // Nothing if no return can be reached.
  std::optional<UnwindRule> rule_at(uint64_t address, Budget& budget);

  [[nodiscard]] size_t memory() const;

 private:
  [[nodiscard]] std::optional<UnwindRule> rule_by_exit(const PathWalk& walk) const;

  Code& code_;
  Callees& callees_;
  HashMap<uint64_t, uint32_t> rule_ids_;
  Interner<UnwindRule> rules_;
};

}  // namespace opaline
