#include "pp/top_view.h"

#include <algorithm>
#include <map>

#include "libutil/text.h"

namespace opaline {
namespace {

// Rows with the same id are the same line.
uint32_t id_of(Report& report, TopKind kind, const Row& row) {
  return kind == TopKind::kFunctions ? report.function_of(row)
         : kind == TopKind::kImages  ? report.profile.frame_of(row.node).image
                                     : row.thread;
}

TopRow describe(Report& report, TopKind kind, uint32_t id) {
  if (id == db::kNone) return {"(no caller recorded)", ""};
  if (kind == TopKind::kFunctions)
    return {report.functions().plain_name(id), report.image_name(report.functions()[id].image)};
  if (kind == TopKind::kImages) return {report.image_name(id), ""};
  const db::Thread& thread = report.profile.threads[id];
  return {printable(thread.process.empty() ? base_name(thread.application) : thread.process),
          sformat("pid {}", thread.pid)};
}

std::vector<TopRow> sorted_rows(Report& report, TopKind kind, const HashMap<uint32_t, db::Amount>& amounts) {
  std::map<std::string, TopRow> by_key;
  for (const auto& [id, amount] : amounts) {
    const TopRow row = describe(report, kind, id);
    by_key.try_emplace(row.key(), row).first->second.self += amount;
  }
  std::vector<TopRow> rows;
  rows.reserve(by_key.size());
  for (auto& [key, row] : by_key) rows.push_back(std::move(row));
  std::ranges::stable_sort(rows, std::greater(), [](const TopRow& row) { return magnitude(row.self); });
  return rows;
}

}  // namespace

std::vector<TopRow> list_top(Report& report, uint32_t column, TopKind kind) {
  HashMap<uint32_t, db::Amount> amounts;
  for (const Row& row : report.profile.rows) {
    if (report.grouping.class_of(row) == column) amounts[id_of(report, kind, row)] += row.amount;
  }
  return sorted_rows(report, kind, amounts);
}

std::vector<TopRow> list_behind(Report& report, uint32_t column, TopKind kind, const std::string& key) {
  HashMap<uint32_t, bool> matches;
  HashMap<uint32_t, db::Amount> amounts;
  for (const Row& row : report.profile.rows) {
    const auto [match, is_new] = matches.try_emplace(id_of(report, kind, row));
    if (is_new) match.value() = describe(report, kind, match->first).key() == key;
    if (!match->second || report.grouping.class_of(row) != column) continue;
    const uint32_t node = kind == TopKind::kFunctions ? report.profile.nodes[row.node].parent : row.node;
    amounts[node == db::kNone ? db::kNone : report.function_of({.node = node})] += row.amount;
  }
  return sorted_rows(report, TopKind::kFunctions, amounts);
}

}  // namespace opaline
