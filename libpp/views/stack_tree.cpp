#include "libpp/views/stack_tree.h"

#include <algorithm>

namespace opaline {

void StackTree::add_report(Report& report, const RootLabel& root_label,
                           std::span<const uint32_t> function_labels, const RowVisit& visit) {
  const Profile& profile = report.profile;
  // For each of the profile's nodes, the node that it last became here. That holds only under the same root.
  struct Place {
    uint32_t root = db::kNone;
    uint32_t node = db::kNone;
  };
  std::vector<Place> places(profile.nodes.size());
  std::vector<uint32_t> unplaced;
  for (const Row& row : profile.rows) {
    const uint32_t root = nodes_.intern({db::kNone, root_label(row)});
    uint32_t source = row.node;
    for (; source != db::kNone && places[source].root != root; source = profile.nodes[source].parent)
      unplaced.push_back(source);
    uint32_t node = source == db::kNone ? root : places[source].node;
    for (; !unplaced.empty(); unplaced.pop_back()) {
      for (const uint32_t function : report.functions().at(profile.nodes[unplaced.back()].frame)) {
        node = nodes_.intern({node, function_labels[function]});
      }
      places[unplaced.back()] = {root, node};
    }
    add(node, row.amount);
    if (visit) visit(row, node);
  }
}

void StackTree::add(uint32_t node, const db::Amount& amount) {
  self_.resize(nodes_.size());
  self_[node] += amount;
}

std::vector<db::Amount> StackTree::totals() const {
  std::vector<db::Amount> totals = self_;
  for (uint32_t end = size(); end > 0; --end) {
    const uint32_t node = end - 1;
    if (nodes_[node].parent != db::kNone) totals[nodes_[node].parent] += totals[node];
  }
  return totals;
}

StackTree StackTree::inverted(const std::function<bool(const db::Amount&)>& is_shown) const {
  struct Climber {
    uint32_t leaf;
    uint32_t node;
    uint32_t place;  // in the inverse
  };
  std::vector<Climber> climbers;
  for (uint32_t leaf = 0; leaf < size(); ++leaf) {
    if (self_[leaf].samples != 0) climbers.push_back({leaf, leaf, db::kNone});
  }
  // Inverted stacks share few nodes, and most would be hidden. So they grow a level at a time, and a branch
  // stops once it is too small to show.
  StackTree inverse;
  for (std::vector<db::Amount> totals; !climbers.empty();) {
    for (auto& [leaf, node, place] : climbers) {
      place = inverse.nodes_.intern({place, nodes_[node].frame});
      node = nodes_[node].parent;
      totals.resize(inverse.size());
      totals[place] += self_[leaf];
    }
    size_t kept = 0;
    for (const Climber& climber : climbers) {
      if (nodes_[climber.node].parent == db::kNone || !is_shown(totals[climber.place])) {
        inverse.add(climber.place, self_[climber.leaf]);
      } else {
        climbers[kept] = climber;
        ++kept;
      }
    }
    climbers.resize(kept);
  }
  return inverse;
}

void StackTree::walk(const std::function<bool(uint32_t, uint32_t)>& is_before,
                     const std::function<bool(uint32_t, size_t)>& visit) const {
  // The last entry stands for the parent of the roots.
  std::vector<uint32_t> first_child(size() + 1, db::kNone);
  std::vector<uint32_t> next_sibling(size());
  for (uint32_t node = 0; node < size(); ++node) {
    const uint32_t parent = nodes_[node].parent == db::kNone ? size() : nodes_[node].parent;
    next_sibling[node] = first_child[parent];
    first_child[parent] = node;
  }

  std::vector<std::pair<uint32_t, size_t>> pending;
  const auto push_children = [&](uint32_t parent, size_t depth) {
    const auto start = static_cast<ptrdiff_t>(pending.size());
    for (uint32_t child = first_child[parent]; child != db::kNone; child = next_sibling[child])
      pending.emplace_back(child, depth);
    std::sort(pending.begin() + start, pending.end(),
              [&](const auto& a, const auto& b) { return is_before(b.first, a.first); });
  };
  push_children(size(), 0);
  while (!pending.empty()) {
    const auto [node, depth] = pending.back();
    pending.pop_back();
    if (visit(node, depth)) push_children(node, depth + 1);
  }
}

}  // namespace opaline
