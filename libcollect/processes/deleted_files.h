#pragma once

#include "libcollect/processes/address_space.h"

namespace opaline {

// The ELF file behind a mapping of a running process, if that file was deleted or is a memfd; or null.
// It comes from one of the process's descriptors or else from its memory, which has only the dynamic symbols.
// No more than `memory_limit` bytes are copied.
ElfFile::Pointer recover_deleted_file(uint32_t pid, const Mapping& mapping, size_t memory_limit);

}  // namespace opaline
