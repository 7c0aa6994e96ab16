#include "libpp/views/noise.h"

#include <algorithm>
#include <cmath>

namespace opaline {
namespace {

constexpr double kFalseAlarms = 0.025;
constexpr double kFewestToVote = 40;
constexpr double kAgreeing = 2.5;  // standard deviations

double size_of(const Counts& counts) { return counts.before + counts.after; }
double ratio_of(const Counts& counts) { return (counts.after + 0.5) / (counts.before + 0.5); }

struct Yardstick {
  double ratio = 1;
  double size = INFINITY;  // the samples that it rests on
  double scatter = 1;      // the variance of the other functions, over that of sampling alone

  // In standard deviations. Of a function's samples in both profiles, the later ones are binomial.
  [[nodiscard]] double distance(const Counts& counts) const {
    const double chance = ratio / (1 + ratio);
    const double total = size_of(counts);
    const double gap = std::max(std::abs(counts.after - chance * total) - 0.5, 0.0);
    return gap / std::sqrt(total * chance * (1 - chance) * (1 + total / size) * scatter);
  }
};

double upper_median(std::vector<double> values) {
  const auto middle = values.begin() + static_cast<ptrdiff_t>(values.size() / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

// Starts from the median of the voters' ratios and `same_cost`. Of two middle values it takes the higher, so
// that a tie is not called a regression.
Yardstick yardstick_from(const std::vector<Counts>& voters, double same_cost) {
  // Twice the median of a squared normal variable, since so few voters often scatter that much by chance.
  constexpr double kUsualSquare = 0.91;
  std::vector<double> ratios = {same_cost};
  std::ranges::transform(voters, std::back_inserter(ratios), ratio_of);
  Yardstick yardstick{upper_median(ratios)};
  Counts agreeing;
  std::vector<double> squares;
  for (const Counts& voter : voters) {
    const double distance = yardstick.distance(voter);
    squares.push_back(distance * distance);
    if (distance < kAgreeing) agreeing = {agreeing.before + voter.before, agreeing.after + voter.after};
  }
  if (size_of(agreeing) != 0) yardstick = {ratio_of(agreeing), size_of(agreeing)};
  if (squares.size() >= 5) yardstick.scatter = std::max(1.0, upper_median(squares) / kUsualSquare);
  return yardstick;
}

}  // namespace

std::vector<Verdict> weigh_against_noise(std::span<const Counts> counts, double same_cost) {
  double total = 0;
  for (const Counts& one : counts) total += size_of(one);
  const auto is_large = [&](const Counts& one) { return size_of(one) >= total / 100; };
  const auto may_vote = [&](const Counts& one) {
    return size_of(one) >= std::max(kFewestToVote, total / 50);
  };
  // Functions with too few samples to vote alone are added up into one voter.
  Counts small;
  std::vector<const Counts*> large;
  for (const Counts& one : counts) {
    if (may_vote(one)) {
      large.push_back(&one);
    } else {
      small = {small.before + one.before, small.after + one.after};
    }
  }
  const auto yardstick_without = [&](const Counts* excluded) {
    std::vector<Counts> voters;
    if (may_vote(small)) voters.push_back(small);
    for (const Counts* voter : large) {
      if (voter != excluded) voters.push_back(*voter);
    }
    return yardstick_from(voters, same_cost);
  };
  const Yardstick common = yardstick_without(nullptr);
  const auto large_count = static_cast<double>(std::ranges::count_if(counts, is_large));
  std::vector<Verdict> verdicts;
  for (const Counts& one : counts) {
    const Yardstick yardstick = may_vote(one) ? yardstick_without(&one) : common;
    const double expected = one.before * yardstick.ratio;
    const double chance = size_of(one) == 0 ? 1 : std::erfc(yardstick.distance(one) / std::sqrt(2.0));
    verdicts.push_back(
        {expected == 0 ? std::nullopt : std::optional(100 * (one.after / expected - 1)), one.after - expected,
         chance * (is_large(one) ? large_count : static_cast<double>(counts.size())) < kFalseAlarms});
  }
  return verdicts;
}

}  // namespace opaline
