#pragma once

#include <span>
#include <vector>

#include "libimage/unwind/cfi_table.h"

namespace opaline {

// The sorted link-time addresses, without the Thumb bit, at which functions start. They come from unwind
// entries and, for a CPU with a decoder, from following the code that has none. That takes time in proportion
// to its size.
std::vector<uint64_t> find_function_starts(const ElfFile& file);
// Likewise, but follows only the code in the sorted, disjoint ranges that are `wanted`.
std::vector<uint64_t> find_function_starts(const ElfFile& file, std::span<const AddressRange> wanted);

}  // namespace opaline
