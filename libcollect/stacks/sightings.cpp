#include "libcollect/stacks/sightings.h"

#include <algorithm>

namespace opaline {
namespace {

// How far a sighting reaches, in intervals, for callers that have changed and for those that have not.
constexpr int64_t kShortReach = 3;
constexpr int64_t kLongReach = 8;
// Callers that lasted are trusted for this fraction of that time, where nothing looked.
constexpr int64_t kTrustedFraction = 16;
constexpr size_t kFollowedWhenSteady = 12;
constexpr size_t kSightingSize = 2 * sizeof(int64_t);

}  // namespace

Sightings::Flicker Sightings::add(int64_t time, Callers callers) {
  Flicker flicker = Flicker::kNone;
  if (spells_.empty() || (spells_.back().callers != callers &&
                          !std::ranges::equal(spells_.back().callers->frames(), callers->frames()))) {
    if (!spells_.empty() && spells_.back().count < kSteady)
      flicker = has_changed_ ? Flicker::kCertain : Flicker::kPossible;
    has_changed_ |= !spells_.empty();
    memory_ += callers->memory();
    spells_.push_back({std::move(callers), time});
  }
  ++spells_.back().count;
  spells_.back().times.push_back(time);
  memory_ += kSightingSize;
  return flicker;
}

void Sightings::note_sample(int64_t time) {
  const auto later = std::ranges::upper_bound(spells_, time, {}, &Spell::first);
  if (later == spells_.begin()) return;
  Spell& spell = *std::prev(later);
  const auto after = std::ranges::upper_bound(spell.times, time);
  if (after == spell.times.begin() || *std::prev(after) == spell.last_followed) return;
  spell.last_followed = *std::prev(after);
  ++spell.followed;
}

std::optional<Sightings::Answer> Sightings::at(int64_t time) const {
  if (spells_.empty()) return std::nullopt;
  const auto later = std::ranges::upper_bound(spells_, time, {}, &Spell::first);
  const Spell& spell = later == spells_.begin() ? *later : *std::prev(later);
  const auto after = std::ranges::upper_bound(spell.times, time);
  const bool has_before = after != spell.times.begin();
  const bool has_after = after != spell.times.end();
  const int64_t reach = (has_changed_ ? kShortReach : kLongReach) * interval_ +
                        (spell.times.back() - spell.first) / kTrustedFraction;
  const bool is_before_near = has_before && time - *std::prev(after) <= reach;
  const bool is_after_near = has_after && *after - time <= reach;

  const bool is_steady = spell.count >= kSteady && spell.followed >= kFollowedWhenSteady;
  const bool is_known =
      has_changed_ ? is_steady && is_before_near && is_after_near : is_before_near || is_after_near;
  return is_known ? std::optional(Answer{spell.callers.get(), is_steady}) : std::nullopt;
}

void Sightings::forget_before(int64_t time) {
  const auto later = std::ranges::upper_bound(spells_, time, {}, &Spell::first);
  if (later == spells_.begin()) return;
  spells_.erase(spells_.begin(), std::prev(later));
  std::vector<int64_t>& times = spells_.front().times;
  const auto after = std::ranges::upper_bound(times, time);
  if (after != times.begin()) times = std::vector(std::prev(after), times.end());
  memory_ = 0;
  for (const Spell& spell : spells_) memory_ += spell.callers->memory() + spell.times.size() * kSightingSize;
}

}  // namespace opaline
