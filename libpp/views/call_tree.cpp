#include "libpp/views/call_tree.h"

#include <numeric>

#include "libpp/views/stack_tree.h"

namespace opaline {

std::vector<TreeLine> list_call_tree(Report& report, TreeDirection direction) {
  std::vector<uint32_t> labels(report.functions().size());
  std::iota(labels.begin(), labels.end(), 0);
  StackTree tree(
      report, [&](const Row& row) { return report.grouping.application_of(row); }, labels);
  const bool is_top_down = direction == TreeDirection::kTopDown;
  const auto is_shown = [&, whole = report.totals.sum()](const db::Amount& total) {
    return percent(total, whole) >= report.options.threshold;
  };
  if (!is_top_down) tree = tree.inverted(is_shown);

  const std::vector<db::Amount> totals = tree.totals();
  std::vector<TreeLine> lines;
  tree.walk(
      [&](uint32_t a, uint32_t b) {
        return std::pair(magnitude(totals[b]), a) < std::pair(magnitude(totals[a]), b);
      },
      [&](uint32_t node, size_t depth) {
        if (!is_shown(totals[node])) return false;
        TreeLine& line = lines.emplace_back(TreeLine{.depth = depth, .total = totals[node]});
        if (is_top_down && depth == 0) {
          line.application = tree[node].frame;
        } else {
          line.function = tree[node].frame;
        }
        if (is_top_down) {
          line.self = tree.self(node);
        } else if (depth == 0) {
          line.self = totals[node];
        }
        return true;
      });
  return lines;
}

}  // namespace opaline
