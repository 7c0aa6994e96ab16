#pragma once

#include <optional>
#include <vector>

#include "libimage/unwind/inference/function_survey.h"
#include "libimage/unwind/unwind_rule.h"

namespace opaline {

// For code from which no return can be reached, such as an endless loop, a call of `exit` or the cases of an
// interpreter. Looks back for where the frame was opened, and follows the code from there.
class RuleFromStart {
 public:
  // Both must outlive this object.
  RuleFromStart(Code& code, Callees& callees) : code_(code), callees_(callees) {}

  std::optional<UnwindRule> rule_at(uint64_t address, Budget& budget);

  [[nodiscard]] size_t memory() const { return openings_.bucket_count() * 40 + opening_count_ * 8; }

 private:
  struct Enclosing {
    std::optional<FunctionSurvey> reaching{};  // leads to the address
    std::optional<FunctionSurvey> switching;   // may lead there through a switch
  };

  // `first_address` is the lowest that is known to be in the same function.
  Enclosing find_enclosing(uint64_t address, uint64_t first_address, Budget& budget);
  // The nearest instruction before `address` that may open a frame, no further back than `limit`.
  std::optional<uint64_t> opening_before(uint64_t address, uint64_t limit);
  const std::vector<uint64_t>& openings_in(uint64_t block);

  Code& code_;
  Callees& callees_;
  HashMap<uint64_t, std::vector<uint64_t>> openings_;  // by the first address of a block of code
  size_t opening_count_ = 0;
};

}  // namespace opaline
