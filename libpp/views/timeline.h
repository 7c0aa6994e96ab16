// Load over time, with the top function of each period and the stored counters.
#pragma once

#include <optional>
#include <vector>

#include "libpp/model/report.h"

namespace opaline {

struct TimelineRow {
  const Interval* interval = nullptr;
  db::Amount total;
  db::Amount busy;                // without the idle task
  uint32_t function = db::kNone;  // the top one; none if nothing was busy
  db::Amount top;
  std::optional<double> load;  // in CPUs, or in threads for an event that measures waiting

  // In nanoseconds, and at least 1.
  [[nodiscard]] int64_t length() const;
  // Of `busy`, a second.
  [[nodiscard]] double rate() const;
  // The increase of one of the profile's counters, if it is known.
  [[nodiscard]] std::optional<uint64_t> counter(uint32_t id) const;
};

// A row for each of the profile's intervals. The report must have one event. Throws Error for samples that
// have no time.
std::vector<TimelineRow> list_timeline(Report& report);

}  // namespace opaline
