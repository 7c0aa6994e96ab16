#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>

namespace opaline::db {

// What a reader accepts. The writer starts a new segment long before.
inline constexpr uint32_t kMaxTableEntries = 1U << 24;
inline constexpr size_t kMaxBlockBytes = size_t{256} << 20;
inline constexpr int64_t kLatestTime = INT64_MAX / 2;  // the year 2116
inline constexpr size_t kMaxSegmentBytes = size_t{512} << 20;

// Decoding throws this for an intact part that a later version added, and that must not be skipped.
struct NewerPart : std::exception {};

}  // namespace opaline::db
