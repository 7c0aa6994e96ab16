#include "libpp/views/timeline.h"

#include <algorithm>

#include "libutil/clock.h"
#include "libutil/error.h"

namespace opaline {
namespace {

// Of two functions with equal amounts, the first by name is the top one.
bool beats_top(Report& report, const TimelineRow& row, uint32_t function, const db::Amount& amount) {
  if (row.function == db::kNone) return true;
  if (magnitude(amount) != magnitude(row.top)) return magnitude(amount) > magnitude(row.top);
  return report.functions().name(function) <= report.functions().name(row.function);
}

}  // namespace

int64_t TimelineRow::length() const {
  return std::max<int64_t>(interval->period.end - interval->period.begin, 1);
}

double TimelineRow::rate() const { return static_cast<double>(magnitude(busy)) / to_seconds(length()); }

std::optional<uint64_t> TimelineRow::counter(uint32_t id) const {
  const auto found = interval->counters.find(id);
  if (found == interval->counters.end() || found->second == db::kUnknownCount) return std::nullopt;
  return found->second;
}

std::vector<TimelineRow> list_timeline(Report& report) {
  const Profile& profile = report.profile;
  std::vector<TimelineRow> rows(profile.intervals.size());
  HashMap<uint64_t, db::Amount> by_function;
  for (const Row& row : profile.rows) {
    if (row.interval == db::kNone)
      throw Error("cannot make a timeline", "OProfile's samples have no times", "record with operf");
    rows[row.interval].total += row.amount;
    if (profile.application_of(row) == db::kIdleApplication) continue;
    rows[row.interval].busy += row.amount;
    by_function[uint64_t{row.interval} << 32 | report.function_of(row)] += row.amount;
  }
  for (const auto& [key, amount] : by_function) {
    TimelineRow& row = rows[static_cast<size_t>(key >> 32)];
    const auto function = static_cast<uint32_t>(key);
    if (!beats_top(report, row, function, amount)) continue;
    row.function = function;
    row.top = amount;
  }
  const db::Event& event = profile.events[report.grouping.classes().front().event].run.event;
  for (size_t i = 0; i < rows.size(); ++i) {
    rows[i].interval = &profile.intervals[i];
    const db::Period& period = profile.intervals[i].period;
    if (event.counts_nanoseconds() && period.end > period.begin)
      rows[i].load =
          static_cast<double>(events_in(rows[i].busy, event)) / static_cast<double>(rows[i].length());
  }
  return rows;
}

}  // namespace opaline
