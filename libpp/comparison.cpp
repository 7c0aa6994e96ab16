#include "libpp/comparison.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "libpp/symbol_layout.h"
#include "libpp/text_format.h"
#include "libutil/error.h"

namespace opaline {
namespace {

// A function's samples in each profile. `row` is that of `owner`: the current one, if it has the function.
struct Change {
  Report* owner = nullptr;
  SymbolRow row;
  Amounts before;
  Amounts after;
};

class Comparison {
 public:
  Comparison(Report& baseline, Report& current) : baseline_(baseline), current_(current) {
    const auto event_names = [](const Report& report) {
      std::vector<std::string> names;
      for (const SampleClass& column : report.grouping.classes())
        names.push_back(report.profile.events[column.event].run.event.name);
      return names;
    };
    if (baseline.totals.size() != current.totals.size() ||
        (current.totals.size() > 1 && event_names(baseline) != event_names(current))) {
      throw Error("cannot compare", "the two profiles have different columns",
                  "use event:NAME, or --merge=tgid,cpu");
    }
  }

  // By how many percent of itself a share has changed; nullopt where one side has none.
  [[nodiscard]] std::optional<double> difference(const Change& change, size_t column) const {
    const double before = percent(change.before[column], baseline_.totals[column]);
    const double after = percent(change.after[column], current_.totals[column]);
    if (before == 0 && after == 0) return 0;
    return before == 0 || after == 0 ? std::nullopt : std::optional(100 * (after - before) / before);
  }

  [[nodiscard]] std::vector<Change> list() const {
    std::map<std::tuple<std::string, std::string, std::string>, Change> by_name;
    for (Report* const report : {&baseline_, &current_}) {
      for (SymbolRow& row : count_symbols(*report)) {
        const Function& function = report->functions()[row.key.function];
        Change& change =
            by_name[{report->application_name(row.key.application),
                     report->file_name(report->profile.images[function.image].path), function.symbol}];
        if (change.owner == nullptr) change.before = change.after = report->no_amounts();
        Amounts& amounts = report == &baseline_ ? change.before : change.after;
        add_to(amounts, row.amounts);
        change.owner = report;
        change.row = {row.key, amounts};
      }
    }
    std::vector<Change> changes;
    for (auto& [name, change] : by_name) {
      bool is_large = false;
      for (size_t i = 0; i < change.after.size(); ++i)
        is_large |= std::abs(difference(change, i).value_or(100)) >= current_.options.threshold;
      if (is_large) changes.push_back(std::move(change));
    }
    const SymbolOrder order(current_);
    std::ranges::stable_sort(changes, [&](const Change& a, const Change& b) {
      return order.is_before({*a.owner, a.row}, {*b.owner, b.row});
    });
    return changes;
  }

 private:
  Report& baseline_;
  Report& current_;
};

std::string format_difference(double value) {
  if (value == 0) return format_percent(0);
  return std::abs(value) <= 0.001 ? sformat("{:+8.1e}", value) : sformat("{:+8.4f}", value);
}

}  // namespace

void write_comparison_text(Report& baseline, Report& current, Output& out) {
  const Comparison comparison(baseline, current);
  const std::vector<Change> changes = comparison.list();
  write_preamble(current, out);
  SymbolColumns columns{.difference = true};
  for (const Change& change : changes) columns.make_room_for(*change.owner, change.row.key);
  columns.application = baseline.has_several_applications || current.has_several_applications;
  SymbolLayout old_layout(baseline, out, columns);
  SymbolLayout new_layout(current, out, columns);
  new_layout.write_titles();
  for (const Change& change : changes) {
    std::vector<std::string> differences;
    for (size_t i = 0; i < change.after.size(); ++i) {
      const auto difference = comparison.difference(change, i);
      differences.push_back(difference                     ? format_difference(*difference)
                            : change.after[i].samples == 0 ? "---"
                                                           : "+++");
    }
    (change.owner == &current ? new_layout : old_layout).write_change(change.row, differences);
  }
}

void write_comparison_table(Report& baseline, Report& current, TableWriter& table) {
  const Comparison comparison(baseline, current);
  for (const Change& change : comparison.list()) {
    Report& owner = *change.owner;
    for (size_t i = 0; i < change.after.size(); ++i) {
      const auto difference = comparison.difference(change, i);
      table.add({{"event", current.profile.events[current.grouping.classes()[i].event].run.event.name},
                 {"application", owner.grouping.application_path(change.row.key.application)},
                 {"image", owner.profile.images[owner.functions()[change.row.key.function].image].path},
                 {"symbol", owner.functions().name(change.row.key.function)},
                 {"baseline_samples", change.before[i].samples},
                 {"baseline_percent", percent(change.before[i], baseline.totals[i])},
                 {"samples", change.after[i].samples},
                 {"percent", percent(change.after[i], current.totals[i])},
                 {"difference", difference ? Cell(*difference) : Cell()}});
    }
  }
  table.finish();
}

}  // namespace opaline
