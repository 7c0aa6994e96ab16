#pragma once

#include <vector>

#include "libpp/views/symbol_list.h"

namespace opaline {

// A function with the arcs into and out of it. A sample counts once for each, however deep the recursion.
struct CallBlock {
  SymbolRow self;
  Amounts total;                   // of the stacks that it is in
  std::vector<SymbolRow> callers;  // the smallest first
  std::vector<SymbolRow> callees;  // the largest first

  [[nodiscard]] std::vector<const SymbolRow*> caller_list() const;
  // With `self` among them.
  [[nodiscard]] std::vector<const SymbolRow*> callee_list() const;
};

// OProfile's own layouts leave out those of its arcs whose caller has no name.
enum class NamelessArcs : uint8_t { kLeaveOut, kKeep };

// The blocks that reach the threshold, in the order of the report.
std::vector<CallBlock> list_call_graph(Report& report, NamelessArcs nameless = NamelessArcs::kLeaveOut);

}  // namespace opaline
