#pragma once

#include <map>
#include <span>
#include <vector>

#include "libimage/elf/image_files.h"

namespace opaline {

struct AddressRange;

// Finds where the functions of one file start and end, where no symbol says so: by its unwind entry or,
// lacking one, by following the code. Use from one thread.
class FunctionBounds {
 public:
  // Like `ImageFiles::functions_at`, and also those without a name. `files` must be the same in each call.
  std::vector<NamedRange> functions_at(const ImageFiles& files, std::span<const uint64_t> offsets);

 private:
  // The functions that hold any of the sorted `addresses`, sorted by start. None overlaps a symbol.
  std::vector<NamedRange> find(const ElfFile& file, std::span<const uint64_t> addresses);
  // Follows the code in those of the sorted `gaps` that are new, which takes 0.1 s a megabyte on a desktop.
  void survey(const ElfFile& file, std::vector<AddressRange> gaps);

  // Where functions start, by the start of each gap between symbols that was surveyed.
  std::map<uint64_t, std::vector<uint64_t>> starts_by_gap_;
};

}  // namespace opaline
