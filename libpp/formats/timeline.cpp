#include "libpp/formats/timeline.h"

#include <algorithm>

#include "libpp/model/calendar.h"
#include "libpp/views/captions.h"
#include "libutil/clock.h"
#include "libutil/error.h"

namespace opaline {
namespace {

struct TimelineRow {
  const Interval* interval = nullptr;
  db::Amount total;
  db::Amount busy;  // without the idle task
  uint32_t function = db::kNone;
  db::Amount top;
  std::optional<double> load;  // in CPUs, or in threads for an event that measures waiting

  [[nodiscard]] int64_t length() const {
    return std::max<int64_t>(interval->period.end - interval->period.begin, 1);
  }
  [[nodiscard]] double rate() const { return static_cast<double>(magnitude(busy)) / to_seconds(length()); }
  [[nodiscard]] Cell counter(size_t index) const {
    const auto found = interval->counters.find(static_cast<uint32_t>(index));
    return found == interval->counters.end() || found->second == db::kUnknownCount ? Cell()
                                                                                   : Cell(found->second);
  }
};

std::vector<TimelineRow> list_timeline(Report& report) {
  report.grouping.require_one_event("a timeline");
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
    if (magnitude(amount) < magnitude(row.top) ||
        (magnitude(amount) == magnitude(row.top) &&
         report.functions().name(function) > report.functions().name(row.function)))
      continue;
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

}  // namespace

void write_timeline_text(Report& report, Output& out) {
  const std::vector<TimelineRow> rows = list_timeline(report);
  std::vector<std::string> counters;
  std::ranges::transform(report.profile.counters.values(), std::back_inserter(counters), printable);
  const auto width_of = [](const std::string& name) { return std::max<size_t>(name.size(), 12); };
  write_preamble(report, out, false);
  if (report.options.header) {
    out.print("{}{:<19} {:>7} {:>9} {:>7}", report.options.terminal.bar(), "from", "length", "samples",
              "load");
    for (const std::string& name : counters) out.print(" {:>{}}", name, width_of(name));
    out.print(" {:>7}  top function\n", "top %");
  }
  const double fastest = std::ranges::max(rows, {}, &TimelineRow::rate).rate();
  for (const TimelineRow& row : rows) {
    out.print("{}{} {:>7} {:9} {:>7}",
              report.options.terminal.bar(fastest == 0 ? 0 : 100 * row.rate() / fastest),
              format_time(row.interval->period.begin), format_duration(row.length()), row.total.samples,
              row.load ? sformat("{:.2f}", *row.load) : "-");
    for (size_t i = 0; i < counters.size(); ++i) {
      const Cell value = row.counter(i);
      out.print(" {:>{}}", value.index() == 0 ? "?" : std::to_string(std::get<uint64_t>(value)),
                width_of(counters[i]));
    }
    if (row.function != db::kNone) {
      out.print(" {:7.1f}  {}  [{}]", percent(row.top, row.busy), report.functions().plain_name(row.function),
                report.image_name(report.functions()[row.function].image));
    }
    out.write("\n");
  }
}

void write_timeline_table(Report& report, TableWriter& table) {
  const auto& counters = report.profile.counters;
  for (const TimelineRow& row : list_timeline(report)) {
    const bool has_top = row.function != db::kNone;
    TableRow cells = {
        {"from", format_time(row.interval->period.begin)},
        {"time", to_seconds(row.interval->period.begin)},
        {"seconds", to_seconds(row.length())},
        {"samples", row.total.samples},
        {"load", row.load ? Cell(*row.load) : Cell()},
        {"image", has_top ? report.profile.images[report.functions()[row.function].image].path : ""},
        {"symbol", has_top ? report.functions().name(row.function) : ""},
        {"top_percent", percent(row.top, row.busy)}};
    for (uint32_t i = 0; i < counters.size(); ++i) cells.emplace_back(counters[i].c_str(), row.counter(i));
    table.add(cells);
  }
}

}  // namespace opaline
