#pragma once

#include <optional>
#include <string>

#include "libimage/unwind/unwind_rule.h"
#include "libutil/bytes.h"

namespace opaline {

// The entries of DWARF's call frame information, as in `.eh_frame` and `.debug_frame`. The bytes are
// untrusted, and no content makes this take more than some kilobytes. Each `body` is what follows an entry's
// length and id.

// A CIE: what many functions share.
struct CfiCommon {
  uint8_t word_size = 8;
  uint64_t code_factor = 1;
  uint64_t data_factor = 1;
  uint64_t return_column = 0;
  uint8_t pointer_encoding = 0;
  bool has_augmentation = false;
  bool is_signal = false;
  std::string instructions{};

  static std::optional<CfiCommon> parse(ByteCursor body, uint8_t word_size);
};

// An FDE. Its common entry and its bytes must outlive it.
struct CfiFunction {
  const CfiCommon* common = nullptr;
  uint64_t start = 0;
  uint64_t size = 0;
  ByteCursor instructions;
  uint64_t entry_end = 0;  // the address after the entry's last byte

  static std::optional<CfiFunction> parse(const CfiCommon& common, ByteCursor body, uint64_t entry_end);
};

struct CfiRow {
  UnwindRule rule;
  // The rule holds this far before the address, and for this many bytes from it on.
  uint64_t before = 0;
  uint64_t after = 1;
  uint64_t into_function = 0;  // how far the address is from its start
};

std::optional<CfiRow> find_row(const Cpu& cpu, const CfiFunction& function, uint64_t address);

}  // namespace opaline
