#pragma once

#include <map>
#include <span>
#include <vector>

#include "libimage/elf/symbols.h"

namespace opaline {

struct AddressRange;

// Finds where the functions of one file start and end, where no symbol says so: by its unwind entry or,
// lacking one, by following the code. Use from one thread.
class FunctionBounds {
 public:
  // The functions that hold any of the sorted `addresses`, without names, sorted by start.
  // None overlaps a symbol. `file` must be the same in each call.
  std::vector<NamedRange> find(const ElfFile& file, std::span<const uint64_t> addresses);

 private:
  // Follows the code in those of the sorted `gaps` that are new, which takes 0.1 s a megabyte on a desktop.
  void survey(const ElfFile& file, std::vector<AddressRange> gaps);

  // Where functions start, by the start of each gap between symbols that was surveyed.
  std::map<uint64_t, std::vector<uint64_t>> starts_by_gap_;
};

}  // namespace opaline
