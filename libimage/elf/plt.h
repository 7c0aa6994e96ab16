#pragma once

#include <span>
#include <vector>

#include "libimage/elf/symbols.h"

namespace opaline {

// The stubs that hold any of the sorted `addresses`, named "function@plt". Each is decoded to find its slot
// in the global offset table, since linkers differ in the order and size of stubs.
std::vector<NamedRange> find_plt_stubs(const ElfFile& file, std::span<const uint64_t> addresses);

bool is_in_plt(const ElfFile& file, uint64_t address);

// Whether `address` is in a stub that has not touched the stack yet.
bool is_before_plt_jump(const ElfFile& file, uint64_t address);

}  // namespace opaline
