#pragma once

#include <optional>
#include <string>

#include "libimage/elf_file.h"

namespace opaline {

// Whether `.eh_frame` has an index of the form that linkers write.
bool has_cfi_index(const ElfFile& file);

// libdw takes only whole tables, and a browser's has many megabytes. This gives it a small ELF file whose
// table has just the entry that may cover `address`. Empty if there is none. `file` must have an index.
std::string cfi_excerpt(const ElfFile& file, uint64_t address);

}  // namespace opaline
