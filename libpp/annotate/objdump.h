#pragma once

#include <functional>
#include <string>
#include <vector>

#include "libimage/elf/elf_file.h"

namespace opaline {

// Runs the first objdump on PATH that knows the file's CPU, or the one that OBJDUMP names, and passes on each
// line that it prints. Throws an Error that says what to install if there is none.
void disassemble(const ElfFile& file, const std::vector<std::string>& arguments,
                 const std::function<void(std::string_view)>& visit);

}  // namespace opaline
