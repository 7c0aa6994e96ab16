#pragma once

#include <elfutils/libdw.h>

#include <memory>
#include <optional>

#include "libimage/elf_file.h"
#include "libimage/unwind_rule.h"

namespace opaline {

// `.eh_frame` or `.debug_frame`, read through libdw. It holds the whole table in memory.
class CfiTable {
 public:
  enum class Source : uint8_t { kEhFrame, kDebugFrame };

  // The memory that the table would take; 0 if the file has none.
  static uint64_t size_in(const ElfFile& file, Source source);

  // `file` must outlive the table.
  CfiTable(const ElfFile& file, Source source);

  struct Row {
    UnwindRule rule;
    // The rule holds at least this far before the address, and for this many bytes from it on.
    uint64_t before = 0;
    uint64_t after = 1;
  };
  [[nodiscard]] std::optional<Row> row_at(const Cpu& cpu, uint64_t address) const;
  // The same for `.eh_frame`, with no table in memory but far more slowly. `file` must have an index.
  static std::optional<Row> row_in_file(const ElfFile& file, const Cpu& cpu, uint64_t address);

 private:
  explicit CfiTable(ElfHandle elf) : elf_(std::move(elf)) {}
  void load_eh_frame();

  ElfHandle elf_;
  std::unique_ptr<Dwarf, int (*)(Dwarf*)> dwarf_{nullptr, dwarf_end};
  std::unique_ptr<Dwarf_CFI, int (*)(Dwarf_CFI*)> owned_cfi_{nullptr, dwarf_cfi_end};
  Dwarf_CFI* cfi_ = nullptr;
};

}  // namespace opaline
