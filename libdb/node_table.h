#pragma once

#include <optional>
#include <vector>

#include "libdb/model.h"

namespace opaline::db {

// Numbers the distinct nodes of a stack tree from 0, in order of arrival. Most nodes are a root or their
// parent's only child, and have a slot of their own. Only the others are hashed.
class NodeTable {
 public:
  [[nodiscard]] std::optional<uint32_t> find(Node node) const {
    const uint32_t first = node.parent != kNone         ? first_children_[node.parent]
                           : node.frame < roots_.size() ? roots_[node.frame]
                                                        : kNone;
    if (first == kNone) return std::nullopt;
    if (node.parent == kNone || nodes_[first].frame == node.frame) return first;
    const auto found = others_.find(node);
    return found == others_.end() ? std::nullopt : std::optional(found->second);
  }

  uint32_t intern(Node node) {
    if (node.parent == kNone && node.frame >= roots_.size()) roots_.resize(node.frame + size_t{1}, kNone);
    uint32_t& first = node.parent == kNone ? roots_[node.frame] : first_children_[node.parent];
    if (first == kNone) {
      first = size();
    } else if (node.parent == kNone || nodes_[first].frame == node.frame) {
      return first;
    } else {
      const auto [entry, is_new] = others_.try_emplace(node, size());
      if (!is_new) return entry->second;
    }
    nodes_.push_back(node);
    first_children_.push_back(kNone);
    return size() - 1;
  }

  const Node& operator[](uint32_t id) const { return nodes_[id]; }
  [[nodiscard]] const std::vector<Node>& values() const { return nodes_; }
  [[nodiscard]] uint32_t size() const { return static_cast<uint32_t>(nodes_.size()); }
  [[nodiscard]] size_t memory() const { return nodes_.size() * 16 + roots_.size() * 6 + others_.size() * 32; }

  // Keeps the room, for the next slice.
  void clear() {
    nodes_.clear();
    first_children_.clear();
    roots_.clear();
    others_.clear();
  }

 private:
  std::vector<Node> nodes_;
  std::vector<uint32_t> roots_;  // by frame
  std::vector<uint32_t> first_children_;
  HashMap<Node, uint32_t> others_ = [] {
    HashMap<Node, uint32_t> map;
    map.max_load_factor(0.75F);
    return map;
  }();
};

}  // namespace opaline::db
