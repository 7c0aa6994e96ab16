#pragma once

#include <string_view>

#include "libimage/elf/elf_file.h"

namespace opaline {

// Makes a file for objdump from the code that a session keeps of a function: see `db::Symbol::code`.
// Other processes can open it by its path while it lives. Null if `kept` is damaged. Throws Error.
ElfFile::Pointer file_of_kept_code(std::string_view kept, uint64_t address);

}  // namespace opaline
