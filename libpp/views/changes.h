// What differs between two profiles. Functions are matched by name, so it works across a rebuild.
#pragma once

#include <optional>
#include <vector>

#include "libpp/views/noise.h"
#include "libpp/views/symbol_list.h"

namespace opaline {

// A function's samples in each profile. `row` is that of `owner`: the current one, if it has the function.
struct Change {
  Report* owner = nullptr;
  SymbolRow row;
  Amounts before;
  Amounts after;
  std::vector<Verdict> verdicts;  // by class
};

// In no order. Throws Error if the two have different columns.
std::vector<Change> list_changes(Report& baseline, Report& current);

// Says which changes are beyond noise. Returns whether a function with 1% of the samples or more has become
// dearer by more than `allowed` percent.
bool judge_changes(const Report& current, const std::vector<Change>& changes, std::optional<double> allowed,
                   const Notify& notify);

}  // namespace opaline
