#include "libimage/elf/module_layout.h"

#include <algorithm>
#include <map>

namespace opaline {
namespace {

bool is_placed_code(const Section& section) {
  return section.is_code() && (section.sh_flags & SHF_ALLOC) != 0 && section.sh_size != 0;
}

}  // namespace

std::vector<CodeSegment> module_segments(const ElfFile& module, std::optional<uint64_t> code_start) {
  // The s390x kernel puts a module's stubs and offset table first.
  if (!code_start && module.header().e_machine == EM_S390) return {};
  std::vector<CodeSegment> segments;
  uint64_t end = code_start.value_or(0);
  for (const Section& section : module.sections()) {
    if (!is_placed_code(section)) continue;
    segments.push_back({align_up(end, section.sh_addralign), section.sh_addr, section.sh_size});
    end = segments.back().offset + section.sh_size;
  }
  return segments;
}

std::optional<uint64_t> infer_code_start(const ElfFile& module, std::span<const NamedRange> functions) {
  const Section* const table = module.section(".symtab");
  const auto first = std::ranges::find_if(module.sections(), is_placed_code);
  if (table == nullptr || first == module.sections().end() || functions.empty()) return std::nullopt;
  std::multimap<std::string, uint64_t> positions;  // in the first section
  for_each_symbol(module, *table, [&](const GElf_Sym& symbol) {
    const uint64_t position = symbol.st_value - first->sh_addr;
    if (is_in_code(module, symbol) && position < first->sh_size)
      positions.emplace(symbol_name(module, *table, symbol), position);
  });
  std::optional<uint64_t> start;
  for (const NamedRange& function : functions) {
    if (positions.count(function.name) != 1) continue;
    const uint64_t implied = function.start - positions.find(function.name)->second;
    if (start && *start != implied) return std::nullopt;
    start = implied;
  }
  return start;
}

}  // namespace opaline
