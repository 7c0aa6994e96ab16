// The comparison `{ A } { B }` as a list.
#include <algorithm>
#include <cmath>

#include "libpp/formats/request.h"
#include "libpp/formats/symbol_layout.h"
#include "libpp/formats/table.h"
#include "libpp/views/captions.h"

namespace opaline {
namespace {

class Comparison {
 public:
  Comparison(Report& baseline, Report& current) : baseline_(baseline), current_(current) {}

  // By how many percent of itself a share has changed; nullopt where one side has none.
  [[nodiscard]] std::optional<double> difference(const Change& change, size_t column) const {
    const double before = percent(change.before[column], baseline_.totals[column]);
    const double after = percent(change.after[column], current_.totals[column]);
    if (before == 0 && after == 0) return 0;
    return before == 0 || after == 0 ? std::nullopt : std::optional(100 * (after - before) / before);
  }

  // Those that reach the threshold, in order.
  [[nodiscard]] std::vector<Change> arranged(std::span<const Change> all) const {
    std::vector<Change> changes(all.begin(), all.end());
    std::erase_if(changes, [&](const Change& change) {
      for (size_t i = 0; i < change.verdicts.size(); ++i) {
        if (std::abs(difference(change, i).value_or(100)) >= current_.options.threshold) return false;
      }
      return true;
    });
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

// On a terminal, a change that is beyond noise says so.
std::string remark_on(const Change& change, const Terminal& terminal) {
  const Verdict& verdict = change.verdicts.front();
  if (!terminal.has_bars || !verdict.is_real) return {};
  return terminal.paint(verdict.percent ? sformat("  [cost {:+.1f}%]", *verdict.percent) : "  [new]",
                        verdict.excess > 0 ? Terminal::Colour::kRed : Terminal::Colour::kGreen);
}

}  // namespace

void write_comparison_text(Report& current, const Request& request, Output& out) {
  Report& baseline = *request.baseline;
  const Comparison comparison(baseline, current);
  const std::vector<Change> changes = comparison.arranged(request.changes);
  write_preamble(current, out);
  SymbolColumns columns{.difference = true};
  for (const Change& change : changes) columns.make_room_for(*change.owner, change.row.key);
  columns.application = baseline.has_several_applications || current.has_several_applications;
  SymbolLayout old_layout(baseline, out, columns);
  SymbolLayout new_layout(current, out, columns);
  new_layout.write_titles();
  for (const Change& change : changes) {
    std::vector<Difference> differences;
    for (size_t i = 0; i < change.verdicts.size(); ++i) {
      const auto difference = comparison.difference(change, i);
      if (difference) {
        differences.push_back({format_difference(*difference)});
      } else if (change.after[i].samples == 0) {
        differences.push_back({.text = "---", .is_gone = true});
      } else {
        differences.push_back({"+++"});
      }
    }
    (change.owner == &current ? new_layout : old_layout)
        .write_change(change.row, differences, remark_on(change, current.options.terminal));
  }
}

void write_comparison_table(Report& current, const Request& request, TableWriter& table) {
  Report& baseline = *request.baseline;
  const Comparison comparison(baseline, current);
  const auto cells = [&](const Change& change, size_t i) -> TableRow {
    Report& owner = *change.owner;
    const auto difference = comparison.difference(change, i);
    return {{"event", current.profile.events[current.grouping.classes()[i].event].run.event.name},
            {"application", owner.grouping.application_path(change.row.key.application)},
            {"image", owner.profile.images[owner.functions()[change.row.key.function].image].path},
            {"symbol", owner.functions().name(change.row.key.function)},
            {"baseline_samples", change.before[i].samples},
            {"baseline_percent", percent(change.before[i], baseline.totals[i])},
            {"samples", change.after[i].samples},
            {"percent", percent(change.after[i], current.totals[i])},
            {"difference", difference ? Cell(*difference) : Cell()},
            {"cost_change", change.verdicts[i].percent ? Cell(*change.verdicts[i].percent) : Cell()},
            {"significant", uint64_t{change.verdicts[i].is_real}}};
  };
  if (!request.changes.empty()) table.name_columns(cells(request.changes.front(), 0));
  for (const Change& change : comparison.arranged(request.changes)) {
    for (size_t i = 0; i < change.verdicts.size(); ++i) table.add(cells(change, i));
  }
}

}  // namespace opaline
