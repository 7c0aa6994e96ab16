#pragma once

#include <optional>
#include <string>

#include "libutil/bytes.h"

namespace opaline {

// The MD5 digest that a line table gives for one of its files; libdw does not pass it on. `table` is at the
// table's start, and untrusted. Only DWARF 5 has digests, and Clang and rustc write them, but not GCC.
std::optional<std::string> digest_in_line_table(ByteCursor table, uint64_t file);

}  // namespace opaline
