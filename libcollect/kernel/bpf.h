// What the bpf system call can tell about kernel code. It all needs privilege, and is optional.
#pragma once

#include <memory>
#include <vector>

#include "libimage/elf/kernel_symbols.h"

namespace opaline {

// The compiled BPF functions now in the kernel, with the names that kallsyms would give them and the sizes
// that it would not.
std::vector<NamedRange> list_bpf_functions();

// Has the kernel name one address at a time, with a program that prints it as "%pS". That takes microseconds
// where listing all of kallsyms takes 40 ms. Null before Linux 5.13, or without the privilege.
std::unique_ptr<KernelSymbols> make_bpf_symbols(uint64_t text_start);

}  // namespace opaline
