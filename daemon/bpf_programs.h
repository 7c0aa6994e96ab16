#pragma once

#include <vector>

#include "libimage/symbols.h"

namespace opaline {

// The compiled BPF functions now in the kernel, with the names that kallsyms would give them and the sizes
// that it would not. None without the privilege to ask.
std::vector<NamedRange> list_bpf_functions();

}  // namespace opaline
