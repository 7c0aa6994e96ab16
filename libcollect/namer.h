#pragma once

#include "libcollect/kernel/kernel_code.h"

namespace opaline {

// Adds the names of the functions that a slice's frames lie in, and no others, so that a session stands
// alone. Runs on the writer thread, and looks each function up once.
// Slices that come together share one pass over each symbol table.
void add_names(std::span<PendingSlice> slices, KernelCode& kernel);

}  // namespace opaline
