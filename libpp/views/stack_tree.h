#pragma once

#include <functional>
#include <span>
#include <vector>

#include "libdb/node_table.h"
#include "libpp/model/report.h"

namespace opaline {

// Stacks of labels, merged into a tree. A parent's id is below its child's.
class StackTree {
 public:
  // `frame` is the label.
  using Node = db::Node;

  using RootLabel = std::function<uint32_t(const Row&)>;
  using RowVisit = std::function<void(const Row&, uint32_t node)>;

  StackTree() = default;
  StackTree(Report& report, const RootLabel& root_label, std::span<const uint32_t> function_labels) {
    add_report(report, root_label, function_labels);
  }

  // Each stack starts with the label of its row, and goes on with the labels of its functions.
  void add_report(Report& report, const RootLabel& root_label, std::span<const uint32_t> function_labels,
                  const RowVisit& visit = {});

  [[nodiscard]] uint32_t size() const { return nodes_.size(); }
  const Node& operator[](uint32_t node) const { return nodes_[node]; }
  // Of the stacks that end at a node.
  [[nodiscard]] const db::Amount& self(uint32_t node) const { return self_[node]; }
  // By node: of the stacks that pass through it. A sample counts once, however deep the recursion.
  [[nodiscard]] std::vector<db::Amount> totals() const;

  // The same stacks from their innermost function outwards, without their first label. Each ends at the first
  // node whose total is not shown.
  [[nodiscard]] StackTree inverted(const std::function<bool(const db::Amount&)>& is_shown) const;

  // Goes depth first, through siblings in the order of `is_before`. `visit` takes a node and its depth, and
  // returns whether to go below it.
  void walk(const std::function<bool(uint32_t, uint32_t)>& is_before,
            const std::function<bool(uint32_t, size_t)>& visit) const;

 private:
  void add(uint32_t node, const db::Amount& amount);

  db::NodeTable nodes_;
  std::vector<db::Amount> self_;
};

}  // namespace opaline
