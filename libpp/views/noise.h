// Tells real changes from sampling noise.
#pragma once

#include <optional>
#include <span>
#include <vector>

namespace opaline {

struct Counts {
  double before = 0;
  double after = 0;
};

struct Verdict {
  std::optional<double> percent;  // the change of the function's cost; nullopt if it had none before
  double excess = 0;              // the same in samples
  bool is_real = false;
};

// A share would hide that the largest function has slowed, and a count would blame every function for a
// slower machine or a longer run. So each function is measured against the way the others have typically
// changed. `same_cost` is `after / before` for an unchanged cost. Chance alone gives a real change among the
// functions of 1% or more in one comparison of 40 at most.
std::vector<Verdict> weigh_against_noise(std::span<const Counts> counts, double same_cost);

}  // namespace opaline
