#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "libdb/model.h"
#include "libimage/elf/elf_file.h"

namespace opaline {

struct NamedRange {
  uint64_t start = 0;
  uint64_t size = 0;
  std::string name;  // empty if only the bounds are known
  Rare<db::SymbolDetails> details{};

  [[nodiscard]] bool covers(uint64_t position) const { return position - start < size; }
  bool operator==(const NamedRange&) const = default;
};

// Streams a symbol table through a small buffer. Values are link-time addresses, without the Thumb bit.
void for_each_symbol(const ElfFile& file, const Section& table,
                     const std::function<void(const GElf_Sym&)>& visit);

// `.symtab` or, lacking that, `.dynsym`; or null.
const Section* fullest_symbol_table(const ElfFile& file);

// Whether a symbol is a function, or a label in one.
bool is_in_code(const ElfFile& file, const GElf_Sym& symbol);

// The name of a symbol of `table`, without its version.
std::string symbol_name(const ElfFile& file, const Section& table, const GElf_Sym& symbol);

// The functions of `table` that hold any of the sorted `addresses`, sorted by start.
// One pass and no index: it takes a few nanoseconds a symbol, and memory only for the result.
std::vector<NamedRange> find_functions(const ElfFile& file, const Section& table,
                                       std::span<const uint64_t> addresses);

// The address of a symbol in `.symtab`.
std::optional<uint64_t> find_symbol(const ElfFile& file, std::string_view name);

// Whether `a` is the better of two names for the same code.
bool is_plainer_name(std::string_view a, std::string_view b);

// Of several for one range. A list of this length may lack some.
inline constexpr size_t kMostOtherNames = 4;

// The innermost of `ranges`, which are sorted by start, that covers `position`; or null.
const NamedRange* find_range(std::span<const NamedRange> ranges, uint64_t position);

}  // namespace opaline
