#pragma once

#include <functional>
#include <string>

#include "libdb/block.h"
#include "libutil/program.h"

namespace opaline::db {

// One segment's slices, added up. Ids that point into a damaged block lead to `kDamagedImage`.
struct Segment {
  Run run;
  Slice total;
};

// What all the segments of one run came to.
struct RunOutcome {
  Run run;
  bool ended = false;            // false while it records, and after a crash
  uint64_t missing_slices = 0;   // between those that were read
  uint64_t missing_samples = 0;  // that those slices held
};

// Reads segments, and counts each slice of a run once however often it was written.
// Files that are empty, foreign or damaged are named through `notify`; a newer format throws Error.
class DatabaseReader {
 public:
  using Visit = std::function<void(Segment&&)>;

  DatabaseReader(Visit visit, Notify notify) : visit_(std::move(visit)), notify_(std::move(notify)) {}

  // Reads every segment in a profile's directory. Safe while a collector writes there, also over NFS.
  void read_directory(const std::string& directory);
  // A run's segments must come in the order of their names.
  void read_segment(const std::string& path, std::string_view bytes);

  [[nodiscard]] const std::vector<RunOutcome>& runs() const { return runs_; }

 private:
  struct Progress {
    size_t index = 0;  // into runs_
    uint64_t next_slice = 0;
    uint64_t samples = 0;
  };

  Progress& progress_of(const Run& run);
  // Whether the block's counts are new.
  bool advance(Progress& progress, const Block& block);

  Visit visit_;
  Notify notify_;
  Decompressor decompressor_;
  std::vector<RunOutcome> runs_;
  HashMap<uint64_t, Progress> progress_;
};

}  // namespace opaline::db
