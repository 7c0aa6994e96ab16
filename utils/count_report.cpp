#include "utils/count_report.h"

#include <array>
#include <cmath>

#include "libevents/naming/generic_events.h"
#include "libutil/clock.h"
#include "libutil/json.h"

namespace opaline {
namespace {

using State = CounterValue::State;

constexpr auto kStates =
    std::to_array<std::string_view>({"counted", "not counted", "reset", "gone", "unsupported"});

struct Ratio {
  std::string_view part;
  std::string_view whole;
  double factor;
  std::string_view name;
};

constexpr std::array kRatios = {
    Ratio{"instructions", "cycles", 1, "instructions per cycle"},
    Ratio{"cycles", "task-clock", 1, "GHz"},
    Ratio{"branch-misses", "branches", 100, "% of branches missed"},
    Ratio{"cache-misses", "cache-references", 100, "% of cache references missed"},
    Ratio{"l1-dcache-load-misses", "l1-dcache-loads", 100, "% of L1 data loads missed"},
    Ratio{"llc-load-misses", "llc-loads", 100, "% of last-level loads missed"},
    Ratio{"dtlb-load-misses", "dtlb-loads", 100, "% of data TLB loads missed"},
    Ratio{"stalled-cycles-frontend", "cycles", 100, "% of cycles stalled in the front end"},
    Ratio{"stalled-cycles-backend", "cycles", 100, "% of cycles stalled in the back end"},
    Ratio{"major-faults", "page-faults", 100, "% of page faults major"},
};

// The generic name for any of its spellings, with the modes, which both sides of a ratio must share.
std::pair<std::string, int> kind_of(const Counter& counter) {
  const EventSpec spec = parse_event_spec(counter.name, EventUse::kCounting);
  std::string name = to_lower(spec.full_name());
  for (const GenericEvent& event : kGenericEvents) name = name == event.other_name ? event.name : name;
  if (name == "cpu_cycles" || name.starts_with("cpu_clk")) name = "cycles";
  if (name == "inst_retired" || name == "retired_instructions") name = "instructions";
  return {name, (spec.kernel && !counter.is_user_only ? 2 : 0) + (spec.user ? 1 : 0)};
}

std::vector<std::pair<std::string, double>> ratios_of(const CountReport& report) {
  std::map<std::pair<std::string, int>, std::map<std::string, double>> by_kind;
  for (const CountRow& row : report.rows) {
    if (row.value.state == State::kCounted)
      by_kind[kind_of(row.counter)][row.counter.name] += static_cast<double>(row.value.count);
  }
  std::vector<std::pair<std::string, double>> ratios;
  for (const auto& [kind, counts] : by_kind) {
    const double count = counts.begin()->second;
    if (kind.first == "task-clock" && report.elapsed != 0)
      ratios.emplace_back("CPUs used", count / static_cast<double>(report.elapsed));
    for (const Ratio& ratio : kRatios) {
      const auto whole = by_kind.find({std::string(ratio.whole), kind.second});
      if (kind.first == ratio.part && whole != by_kind.end() && whole->second.begin()->second > 0)
        ratios.emplace_back(ratio.name, ratio.factor * count / whole->second.begin()->second);
    }
  }
  return ratios;
}

double percent_counted(const CounterValue& value) {
  if (value.state != State::kCounted) return 0;
  return value.enabled_ns == 0
             ? 100
             : 100 * static_cast<double>(value.running_ns) / static_cast<double>(value.enabled_ns);
}

bool is_scaled(const CountRow& row) {
  return row.value.state == State::kCounted && percent_counted(row.value) < 99.995;
}

double spread_percent(const CountRow& row) {
  return row.value.count == 0 ? 0 : 100 * row.spread / static_cast<double>(row.value.count);
}

std::string count_text(const CounterValue& value, bool with_commas) {
  if (value.state != State::kCounted) return sformat("<{}>", kStates[static_cast<size_t>(value.state)]);
  std::string digits = std::to_string(value.count);
  for (size_t at = digits.size(); with_commas && at > 3; at -= 3) digits.insert(at - 3, ",");
  return digits;
}

std::optional<int> place_of(const Counter& counter) {
  if (!counter.scope) return std::nullopt;
  return counter.scope->task > 0 ? counter.scope->task : counter.scope->cpu;
}

}  // namespace

CountReport average(const std::vector<CountReport>& runs) {
  CountReport mean = runs.front();
  mean.runs = runs.size();
  const auto count = static_cast<double>(runs.size());
  for (const CountReport& run : std::span(runs).subspan(1)) mean.elapsed += run.elapsed;
  mean.elapsed /= static_cast<int64_t>(runs.size());
  for (size_t i = 0; i < mean.rows.size() && runs.size() > 1; ++i) {
    CounterValue& value = mean.rows[i].value = {};
    const auto value_in = [&](const CountReport& run) {
      return run.rows.size() == mean.rows.size() ? run.rows[i].value : CounterValue{.state = State::kGone};
    };
    for (const CountReport& run : runs) value += value_in(run);
    const double middle = static_cast<double>(value.count) / count;
    double squares = 0;
    for (const CountReport& run : runs)
      squares += std::pow(static_cast<double>(value_in(run).count) - middle, 2);
    value.count = static_cast<uint64_t>(std::llround(middle));
    mean.rows[i].spread = std::sqrt(squares / (count - 1));
  }
  return mean;
}

std::string long_counts(const CountReport& report) {
  size_t width = 26;
  const char* place_title = nullptr;
  for (const CountRow& row : report.rows) {
    width = std::max(width, printable(row.counter.name).size() + 2);
    if (row.counter.scope) place_title = row.counter.scope->task > 0 ? "Task ID" : "CPU";
  }
  const auto place_cell = [&](std::string_view text) {
    return place_title == nullptr ? "" : sformat("{:<12}", text);
  };
  std::string text = report.time
                         ? sformat("\nCurrent time (seconds since epoch): {}\n", *report.time / kSecond)
                         : sformat("\nEvents were actively counted for {} nanoseconds.\n", report.elapsed);
  append_format(text, "Event counts ({}) for {}{}:\n\t{:<{}}{}{:<25}% time counted{}\n",
                std::ranges::any_of(report.rows, is_scaled) ? "scaled" : "actual", printable(report.subject),
                report.runs > 1 ? sformat(", the mean of {} runs", report.runs) : "", "Event", width,
                place_cell(place_title == nullptr ? "" : place_title), "Count",
                report.runs > 1 ? "    Spread" : "");
  for (const CountRow& row : report.rows) {
    const auto place = place_of(row.counter);
    append_format(text, "\t{:<{}}{}{:<25}{:.2f}", printable(row.counter.name), width,
                  place_cell(place ? std::to_string(*place) : "all"), count_text(row.value, true),
                  percent_counted(row.value));
    text += report.runs > 1 ? sformat("            +- {:.2f}%\n", spread_percent(row)) : "\n";
  }
  const auto ratios = ratios_of(report);
  if (!ratios.empty()) text += "Ratios:\n";
  for (const auto& [name, value] : ratios) append_format(text, "\t{:.3f} {}\n", value, name);
  return text;
}

std::string brief_counts(const CountReport& report) {
  std::string text = report.time ? sformat("timestamp,{}\n", *report.time / kSecond) : "";
  const bool has_places =
      std::ranges::any_of(report.rows, [](const CountRow& row) { return row.counter.scope.has_value(); });
  for (const CountRow& row : report.rows) {
    const auto place = place_of(row.counter);
    if (has_places) append_format(text, "{},", place ? std::to_string(*place) : "all");
    append_format(text, "{},{},{:.2f}", csv_field(row.counter.name), count_text(row.value, false),
                  percent_counted(row.value));
    text += report.runs > 1 ? sformat(",{:.2f}\n", spread_percent(row)) : "\n";
  }
  return text;
}

std::string json_counts(const CountReport& report) {
  Json json;
  const auto write_row = [&](const CountRow& row) {
    const CounterValue& value = row.value;
    json.begin_object();
    json.fields("event", row.counter.name, "state", kStates[static_cast<size_t>(value.state)], "count",
                value.state == State::kCounted ? std::optional(value.count) : std::nullopt, "percent_counted",
                percent_counted(value), "scaled", is_scaled(row), "user_only", row.counter.is_user_only,
                "max_age_ms", value.age / kMillisecond);
    if (row.counter.scope) json.fields(row.counter.scope->task > 0 ? "tid" : "cpu", place_of(row.counter));
    if (report.runs > 1) json.fields("stddev", row.spread);
    json.end_object();
  };
  json.object("target", report.subject, "elapsed_ns", report.elapsed, "runs", report.runs, "time",
              report.time ? std::optional(to_seconds(*report.time)) : std::nullopt, "counts",
              json.each(report.rows, write_row), "ratios", [&] {
                json.begin_object();
                for (const auto& [name, value] : ratios_of(report)) json.fields(name, value);
                json.end_object();
              });
  return json.take() + "\n";
}

}  // namespace opaline
