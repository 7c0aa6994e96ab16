#include "libpp/symbol_list.h"

#include <algorithm>
#include <functional>

namespace opaline {

std::vector<SymbolRow> count_symbols(Report& report) {
  Interner<SymbolKey> keys;
  std::vector<SymbolRow> symbols;
  for (const Row& row : report.profile.rows) {
    const SymbolKey key{report.grouping.application_of(row), report.function_of(row)};
    const uint32_t place = keys.intern(key);
    if (place == symbols.size()) symbols.push_back({key, report.no_amounts()});
    const uint32_t column = report.grouping.class_of(row);
    symbols[place].amounts[column] += row.amount;
    if (report.options.details) {
      symbols[place]
          .by_offset.try_emplace(report.profile.frame_of(row.node).offset, report.totals.size())
          .first->second[column] += row.amount;
    }
  }
  return symbols;
}

SymbolOrder::SymbolOrder(Report& report) : report_(report), keys_(report.options.sort) {
  using enum SortKey;
  for (const SortKey key : {kSample, kImage, kApplication, kSymbol, kDebug, kAddress}) {
    if (key != kDebug || report.options.naming.lines) keys_.push_back(key);
  }
}

std::strong_ordering SymbolOrder::compare(SortKey key, const SymbolRow& a, const SymbolRow& b) const {
  Functions& functions = report_.functions();
  const auto by = [&](const auto& value_of) { return value_of(a.key) <=> value_of(b.key); };
  switch (key) {
    case SortKey::kSample:
      return magnitude(b.amounts.front()) <=> magnitude(a.amounts.front());
    case SortKey::kImage:
      return by([&](SymbolKey symbol) {
        return std::string_view(report_.image_name(functions[symbol.function].image));
      });
    case SortKey::kApplication:
      if (a.key.application == b.key.application) break;
      return by([&](SymbolKey symbol) {
        return std::pair(report_.application_name(symbol.application),
                         report_.grouping.application_path(symbol.application));
      });
    case SortKey::kSymbol:
      return by([&](SymbolKey symbol) { return std::string_view(functions.name(symbol.function)); });
    case SortKey::kDebug:
      return by([&](SymbolKey symbol) {
        const SourceLine line = functions.line(symbol.function);
        return std::pair(line.file, line.line);
      });
    case SortKey::kAddress:
      return by([&](SymbolKey symbol) { return functions.address(symbol.function); });
  }
  return std::strong_ordering::equal;
}

bool SymbolOrder::operator()(const SymbolRow& a, const SymbolRow& b) const {
  for (const SortKey key : keys_) {
    if (const auto order = compare(key, a, b); std::is_neq(order))
      return std::is_lt(order) != report_.options.reverse_sort;
  }
  return false;
}

std::vector<SymbolRow> list_symbols(Report& report) {
  std::vector<SymbolRow> symbols = count_symbols(report);
  std::erase_if(symbols,
                [&](const SymbolRow& row) { return !report.reaches_threshold(row.amounts, report.totals); });
  const SymbolOrder order(report);
  std::ranges::stable_sort(symbols, std::cref(order));
  return symbols;
}

}  // namespace opaline
