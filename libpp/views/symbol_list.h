#pragma once

#include <map>
#include <vector>

#include "libpp/model/report.h"

namespace opaline {

// A function as one application used it.
struct SymbolKey {
  uint32_t application = 0;
  uint32_t function = 0;

  bool operator==(const SymbolKey&) const = default;
  [[nodiscard]] size_t hash() const { return hash_of(uint64_t{application} << 32 | function); }
};

struct SymbolRow {
  SymbolKey key;
  Amounts amounts;
  std::map<uint64_t, Amounts> by_offset{};  // with the option `details`
};

// A row for each function that has samples, in no order.
std::vector<SymbolRow> count_symbols(Report& report);

// Whether `a` comes before `b` in the order that the options ask for.
class SymbolOrder {
 public:
  explicit SymbolOrder(Report& report);
  bool operator()(const SymbolRow& a, const SymbolRow& b) const {
    return is_before({report_, a}, {report_, b});
  }

  // For rows of different reports.
  struct Entry {
    Report& report;
    const SymbolRow& row;
  };
  [[nodiscard]] bool is_before(Entry a, Entry b) const;

 private:
  Report& report_;
  std::vector<SortKey> keys_;
};

// The rows that reach the threshold, in order.
std::vector<SymbolRow> list_symbols(Report& report);

}  // namespace opaline
