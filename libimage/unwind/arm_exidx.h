#pragma once

#include <optional>
#include <span>
#include <vector>

#include "libimage/elf/elf_file.h"
#include "libimage/unwind/unwind_rule.h"

namespace opaline {

// The rule in `.ARM.exidx` for `address`. It holds at calls, but not in a prologue or epilogue.
std::optional<UnwindRule> exidx_rule_at(const ElfFile& file, uint64_t address);

// The rule that a list of the exception ABI's unwinding instructions amounts to.
std::optional<UnwindRule> decode_exidx_instructions(std::span<const uint8_t> instructions);

// Where the entries of `.ARM.exidx` start. The linker gives equal neighbours one entry.
std::vector<uint64_t> exidx_starts(const ElfFile& file);

}  // namespace opaline
