#pragma once

#include <optional>
#include <span>
#include <vector>

#include "libimage/elf/symbols.h"

namespace opaline {

// Finds where the functions of one file start and end, where no symbol says so: by its unwind entry or,
// lacking one, between two places that calls lead to. Use from one thread.
class FunctionBounds {
 public:
  // The functions that hold any of the sorted `addresses`, without names, sorted by start.
  // None overlaps a symbol. `file` must be the same in each call.
  std::vector<NamedRange> find(const ElfFile& file, std::span<const uint64_t> addresses);

 private:
  const std::vector<uint64_t>& starts_in(const ElfFile& file);

  std::optional<std::vector<uint64_t>> starts_;  // found when first needed, by reading all the code
};

}  // namespace opaline
