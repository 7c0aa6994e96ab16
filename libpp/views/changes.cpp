#include "libpp/views/changes.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "libutil/clock.h"
#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline {
namespace {

const db::Event& event_of(const Report& report, size_t column) {
  return report.profile.events[report.grouping.classes()[column].event].run.event;
}

// The events that one independent observation stands for. Measured time has no samples, so a millisecond
// takes their place.
double unit_of(const Report& report, size_t column) {
  const db::Event& event = event_of(report, column);
  const db::Amount& total = report.totals[column];
  if (total.weight != 0) return static_cast<double>(total.weight) / static_cast<double>(total.samples);
  return static_cast<double>(std::max<uint64_t>(event.period, event.is_duration() ? kMillisecond : 1));
}

double observations(const Report& report, size_t column, const db::Amount& amount) {
  const uint64_t events = amount.weight != 0
                              ? amount.weight
                              : amount.samples * std::max<uint64_t>(event_of(report, column).period, 1);
  return static_cast<double>(events) / unit_of(report, column);
}

void add_verdicts(const Report& baseline, const Report& current, std::vector<Change>& changes) {
  for (size_t column = 0; column < current.columns(); ++column) {
    std::vector<Counts> counts;
    counts.reserve(changes.size());
    for (const Change& change : changes)
      counts.push_back({observations(baseline, column, change.before[column]),
                        observations(current, column, change.after[column])});
    const std::vector<Verdict> verdicts =
        weigh_against_noise(counts, unit_of(baseline, column) / unit_of(current, column));
    for (size_t i = 0; i < changes.size(); ++i) changes[i].verdicts.push_back(verdicts[i]);
  }
}

// An address means nothing in another build, so there the functions without symbols count together.
uint32_t comparable_function(Report& report, uint32_t id, const Report& other) {
  const Function& function = report.functions()[id];
  if (!function.is_named_by_address) return id;
  const db::Image& image = report.profile.images[function.image];
  const bool has_same_build =
      std::ranges::count(other.profile.images, image.identity, &db::Image::identity) != 0;
  return has_same_build ? id : report.functions().rest_of(function.image);
}

}  // namespace

std::vector<Change> list_changes(Report& baseline, Report& current) {
  bool fit = baseline.columns() == current.columns();
  for (size_t i = 0; fit && current.columns() > 1 && i < current.columns(); ++i)
    fit = event_of(baseline, i).name == event_of(current, i).name;
  if (!fit)
    throw Error("cannot compare", "the two profiles have different columns",
                "use event:NAME, or --merge=tgid,cpu");

  std::map<std::tuple<std::string, std::string, std::string>, Change> by_name;
  for (Report* const report : {&baseline, &current}) {
    for (SymbolRow& row : count_symbols(*report)) {
      row.key.function =
          comparable_function(*report, row.key.function, report == &baseline ? current : baseline);
      const Function& function = report->functions()[row.key.function];
      Change& change =
          by_name[{report->application_name(row.key.application),
                   report->file_name(report->profile.images[function.image].path), function.symbol}];
      Amounts& amounts = report == &baseline ? change.before : change.after;
      amounts.add(row.amounts);
      change.owner = report;
      change.row = {row.key, amounts};
    }
  }
  std::vector<Change> changes;
  changes.reserve(by_name.size());
  for (auto& [name, change] : by_name) changes.push_back(std::move(change));
  add_verdicts(baseline, current, changes);
  return changes;
}

bool judge_changes(const Report& current, const std::vector<Change>& changes, std::optional<double> allowed,
                   const Notify& notify) {
  constexpr size_t kMostNamed = 5;
  std::multimap<double, std::string, std::greater<>> real;  // by size
  bool has_regressed = false;
  for (const Change& change : changes) {
    for (size_t i = 0; i < change.verdicts.size(); ++i) {
      const Verdict& verdict = change.verdicts[i];
      if (!verdict.is_real) continue;
      const std::string text = sformat("{} {}", change.owner->functions().plain_name(change.row.key.function),
                                       verdict.percent ? sformat("{:+.1f}%", *verdict.percent) : "(new)");
      real.emplace(std::abs(verdict.excess), text);
      if (!allowed || verdict.percent.value_or(INFINITY) <= *allowed ||
          percent(change.after[i], current.totals[i]) < 1)
        continue;
      notify(sformat("regression in {}: {}, from {} to {} samples; {}% is allowed", event_of(current, i).name,
                     text, change.before[i].samples, change.after[i].samples, *allowed));
      has_regressed = true;
    }
  }
  std::vector<std::string> largest;
  for (const auto& [size, text] : real) {
    if (largest.size() < kMostNamed) largest.push_back(text);
  }
  notify(real.empty() ? "no function's cost has changed by more than sampling noise"
                      : sformat("{} beyond sampling noise: {}{}", counted(real.size(), "change"),
                                join(largest, ", "), real.size() > kMostNamed ? ", ..." : ""));
  return has_regressed;
}

}  // namespace opaline
