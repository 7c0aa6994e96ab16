#pragma once

#include <atomic>
#include <set>
#include <string>
#include <vector>

#include "libdb/catalog.h"

namespace opaline::db {

// Keeps a profile within a size. The level of slices that takes most room has its oldest segments merged into
// the next. Only when the top level fills half the room, and merges no further, is the oldest dropped.
// A merged segment appears whole before its sources go, so a crash or a reader finds each sample once.
// Use from the thread that writes the profile.
class Retention {
 public:
  Retention(std::string directory, uint64_t limit, size_t table_memory)
      : directory_(std::move(directory)), limit_(limit), table_memory_(table_memory) {}

  // Call before each write to the profile. Throws Error if storage fails.
  void make_room(uint64_t bytes);
  // Looks at the profile anew, and gives the serial number for its next runs.
  uint64_t next_serial();

  // How large the segments of all events together may grow before new ones begin.
  [[nodiscard]] uint64_t segment_size() const { return std::min<uint64_t>(limit_ / 32, 1 << 20); }
  // Safe from any thread.
  [[nodiscard]] uint64_t size() const { return uint64_t{kilobytes_} << 10; }

 private:
  void scan();
  void remove_covered();
  [[nodiscard]] bool is_live(size_t index) const;
  // The oldest segments of a level that can be merged; empty if there are none.
  [[nodiscard]] std::span<const Outline> choose_group(uint8_t level) const;
  [[nodiscard]] uint64_t usable_size() const;
  [[nodiscard]] uint64_t room_to_merge(uint8_t level) const;
  bool coarsen();
  bool coarsen(uint8_t level);
  // Returns false, and changes nothing, if the result would not fit.
  bool merge(std::span<const Outline> group);
  bool drop_oldest();

  std::string directory_;
  uint64_t limit_;
  size_t table_memory_;
  Catalog catalog_;
  std::vector<Outline> segments_;
  std::set<std::string> full_;  // segments at the top that cannot take in the next
  std::optional<uint64_t> size_;
  std::atomic<uint32_t> kilobytes_ = 0;
};

}  // namespace opaline::db
