// The CPU profiles that gperftools writes for CPUPROFILE. The bytes are untrusted.
#pragma once

#include "libpp/model/binaries.h"

namespace opaline {

bool looks_like_gperftools(std::string_view start);

// The file has only addresses and paths, so the names come from the binaries. One that is newer than
// `written`, in seconds since 1970, may be another build and is left out. Throws an Error that names
// `source`.
db::Segment read_gperftools(std::string_view bytes, const std::string& source, int64_t written,
                            const BinaryOptions& binaries);

}  // namespace opaline
