#pragma once

#include <optional>
#include <span>
#include <vector>

#include "libimage/elf/symbols.h"

namespace opaline {

// Where each code section of a kernel module lay, as offsets from its load address. `code_start` is the
// offset of the first. Without it, a module whose code does not start at its load address gets no segments.
std::vector<CodeSegment> module_segments(const ElfFile& module, std::optional<uint64_t> code_start);

// Works out `code_start` from functions that the kernel itself named, for a session that lacks it.
std::optional<uint64_t> infer_code_start(const ElfFile& module, std::span<const NamedRange> functions);

}  // namespace opaline
