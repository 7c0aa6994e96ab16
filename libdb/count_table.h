#pragma once

#include <utility>
#include <vector>

#include "libdb/model.h"

namespace opaline::db {

// Adds up amounts by key. Most nodes are counted under one thread only, so a slot for each saves hashing.
class CountTable {
 public:
  void add(const Count& count) {
    if (count.key.node >= last_of_node_.size()) last_of_node_.resize(count.key.node + size_t{1}, kNone);
    uint32_t& slot = last_of_node_[count.key.node];
    if (slot != kNone && counts_[slot].key != count.key) {
      displaced_[counts_[slot].key] = slot;
      const auto found = displaced_.find(count.key);
      slot = found == displaced_.end() ? kNone : found->second;
    }
    if (slot == kNone) {
      slot = static_cast<uint32_t>(counts_.size());
      counts_.push_back({count.key, {}});
    }
    counts_[slot].amount += count.amount;
  }

  // Leaves out the slots, which are small beside their nodes.
  [[nodiscard]] size_t memory() const { return counts_.size() * 48 + displaced_.size() * 48; }

  // Hands over the counts, and starts afresh.
  std::vector<Count> take() {
    for (const Count& count : counts_) last_of_node_[count.key.node] = kNone;
    if (!displaced_.empty()) displaced_.clear();
    return std::exchange(counts_, {});
  }

 private:
  std::vector<Count> counts_;
  std::vector<uint32_t> last_of_node_;
  HashMap<CountKey, uint32_t> displaced_;
};

}  // namespace opaline::db
