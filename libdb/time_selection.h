// Which slices a period selects.
#pragma once

#include "libdb/model.h"

namespace opaline::db {

// Whether most of a slice lies in the period, or most of the period in the slice. `Time` is a number, or an
// expression for a database to evaluate.
template <typename Time>
auto period_selects_slice(const Period& period, const Time& begin, const Time& middle, const Time& end) {
  auto is_mostly_inside = middle >= period.begin && middle < period.end;
  if (!period.is_bounded()) return is_mostly_inside;
  return is_mostly_inside || (begin <= period.middle() && end > period.middle());
}

struct TimeSelection {
  Period period;
  int64_t step = 0;  // the length of an interval; 0 for one in each segment

  [[nodiscard]] bool includes(const Period& slice) const {
    return period_selects_slice(period, slice.begin, slice.middle(), slice.end);
  }
  [[nodiscard]] int64_t step_of(const Period& slice) const { return step == 0 ? 0 : slice.middle() / step; }
};

}  // namespace opaline::db
