#pragma once

#include <span>

#include "libdb/catalog.h"
#include "libdb/storage.h"

namespace opaline::db {

// The length of a slice at each level. At level 0 it is one flush.
inline constexpr std::array<int64_t, 5> kLevelSeconds = {0, 60, 15 * 60, 4 * 3600, 72 * 3600};
inline constexpr uint8_t kTopLevel = kLevelSeconds.size() - 1;

struct MergeRequest {
  std::span<const Outline> sources;  // of one run, in order, and at least one
  uint8_t level = 1;
  uint64_t next_slice = 0;  // those before it are in an earlier segment too
  size_t table_memory = 0;  // no further source is taken once the tables need more
};

// Writes the first sources as one segment of longer slices, with the same totals. Each new slice is made of
// whole old ones, so a reader that finds both counts either. Returns how many sources it took.
size_t merge_segments(const MergeRequest& request, Appender& target);

}  // namespace opaline::db
