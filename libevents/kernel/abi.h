// The kernel's perf_event interface. It comes from libpfm4, whose copy does not depend on the age of an
// SDK's kernel headers.
#pragma once

#include <perfmon/perf_event.h>

#include <cstdint>

namespace opaline {

// Newer than libpfm4's copy.
inline constexpr uint64_t kFormatLost = 1U << 4;
inline constexpr uint64_t kBranchCounters = 1U << 19;
inline constexpr uint16_t kMiscBuildId = 1U << 14;
inline constexpr uint16_t kMiscSwitchOut = 1U << 13;
inline constexpr uint16_t kMiscPreempted = 1U << 14;
inline constexpr uint16_t kMiscModeMask = 7;  // with the modes of guests
inline constexpr uint32_t kRecordDeferredChain = 22;
inline constexpr auto kContextUserDeferred = static_cast<uint64_t>(-640);

}  // namespace opaline
