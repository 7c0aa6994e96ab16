#include "libpp/views/call_graph.h"

#include <algorithm>
#include <numeric>

#include "libpp/views/stack_tree.h"

namespace opaline {
namespace {

class CallGraph {
 public:
  explicit CallGraph(Report& report) : report_(report) {}

  void add_stacks() {
    // The root of each stack says whose it is, and which column it counts in.
    Interner<uint64_t> owners;
    std::vector<uint32_t> labels(report_.functions().size());
    std::iota(labels.begin(), labels.end(), 0);
    const StackTree tree(
        report_,
        [&](const Row& row) {
          return owners.intern(uint64_t{report_.grouping.application_of(row)} << 32 |
                               report_.grouping.class_of(row));
        },
        labels);
    const std::vector<db::Amount> totals = tree.totals();

    struct Step {
      uint32_t block;
      uint32_t arc;
    };
    std::vector<Step> path;
    uint64_t owner = 0;
    tree.walk(std::less(), [&](uint32_t node, size_t depth) {
      const size_t callers = depth == 0 ? 0 : depth - 1;  // the root is no function
      while (path.size() > callers) {
        --block_uses_[path.back().block];
        if (path.back().arc != db::kNone) --arc_uses_[path.back().arc];
        path.pop_back();
      }
      if (depth == 0) {
        owner = owners[tree[node].frame];
        return true;
      }
      const auto column = static_cast<uint32_t>(owner);
      const uint32_t block = block_id({static_cast<uint32_t>(owner >> 32), tree[node].frame});
      const uint32_t arc = path.empty() ? db::kNone : arc_id(path.back().block, block);
      blocks_[block].self.amounts.add(column, tree.self(node));
      // In a recursion, only the outermost call counts: its total includes those of the inner ones.
      if (block_uses_[block] == 0) blocks_[block].total.add(column, totals[node]);
      ++block_uses_[block];
      if (arc != db::kNone) {
        if (arc_uses_[arc] == 0) arc_amounts_[arc].add(column, totals[node]);
        ++arc_uses_[arc];
      }
      path.push_back({block, arc});
      return true;
    });
  }

  // OProfile's arcs count a sample once for each level of a recursion, and that cannot be undone.
  void add_arcs(NamelessArcs nameless) {
    const Profile& profile = report_.profile;
    for (const Row& row : profile.arcs) {
      const Row from{.thread = row.thread, .node = profile.nodes[row.node].parent};
      const bool is_nameless = report_.functions()[report_.function_of(from)].symbol.empty();
      if (!report_.grouping.has_class(row) || (is_nameless && nameless == NamelessArcs::kLeaveOut)) continue;
      const auto block_at = [&](Row end) {
        return block_id({report_.grouping.application_of(end), report_.function_of(end)});
      };
      const uint32_t caller = block_at(from);
      const uint32_t column = report_.grouping.class_of(row);
      const uint32_t callee = block_at(row);
      arc_amounts_[arc_id(caller, callee)].add(column, row.amount);
      if (caller != callee) blocks_[caller].total.add(column, row.amount);
    }
  }

  std::vector<CallBlock> finish() {
    for (uint32_t arc = 0; arc < arcs_.size(); ++arc) {
      CallBlock& caller = blocks_[arcs_[arc] >> 32];
      CallBlock& callee = blocks_[static_cast<uint32_t>(arcs_[arc])];
      caller.callees.push_back({callee.self.key, arc_amounts_[arc]});
      callee.callers.push_back({caller.self.key, std::move(arc_amounts_[arc])});
    }
    std::erase_if(blocks_, [&](const CallBlock& block) {
      return !report_.is_wanted(report_.functions()[block.self.key.function]) ||
             !report_.reaches_threshold(block.self.amounts, report_.totals);
    });
    const SymbolOrder order(report_);
    std::ranges::stable_sort(blocks_, std::cref(order), &CallBlock::self);
    const auto size = [](const SymbolRow& row) { return magnitude(row.amounts.front()); };
    for (CallBlock& block : blocks_) {
      std::ranges::stable_sort(block.callers, std::less(), size);
      std::ranges::stable_sort(block.callees, std::greater(), size);
    }
    return std::move(blocks_);
  }

 private:
  uint32_t block_id(SymbolKey key) {
    const uint32_t id = keys_.intern(key);
    if (id == blocks_.size()) {
      blocks_.push_back({{key, {}}, {}, {}, {}});
      block_uses_.push_back(0);
    }
    return id;
  }

  uint32_t arc_id(uint32_t caller, uint32_t callee) {
    const uint32_t id = arcs_.intern(uint64_t{caller} << 32 | callee);
    if (id == arc_amounts_.size()) {
      arc_amounts_.emplace_back();
      arc_uses_.push_back(0);
    }
    return id;
  }

  Report& report_;
  Interner<SymbolKey> keys_;
  std::vector<CallBlock> blocks_;
  Interner<uint64_t> arcs_;
  std::vector<Amounts> arc_amounts_;
  // How often each is on the path being walked.
  std::vector<uint32_t> block_uses_;
  std::vector<uint32_t> arc_uses_;
};

std::vector<const SymbolRow*> pointers_to(const std::vector<SymbolRow>& rows) {
  std::vector<const SymbolRow*> pointers;
  pointers.reserve(rows.size() + 1);
  for (const SymbolRow& row : rows) pointers.push_back(&row);
  return pointers;
}

}  // namespace

std::vector<const SymbolRow*> CallBlock::caller_list() const { return pointers_to(callers); }

std::vector<const SymbolRow*> CallBlock::callee_list() const {
  std::vector<const SymbolRow*> list = pointers_to(callees);
  const auto is_larger = [&](const SymbolRow* callee) {
    return magnitude(callee->amounts.front()) >= magnitude(self.amounts.front());
  };
  list.insert(std::ranges::partition_point(list, is_larger), &self);
  return list;
}

std::vector<CallBlock> list_call_graph(Report& report, NamelessArcs nameless) {
  CallGraph graph(report);
  graph.add_stacks();
  graph.add_arcs(nameless);
  return graph.finish();
}

}  // namespace opaline
