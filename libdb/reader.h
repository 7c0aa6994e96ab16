#pragma once

#include <functional>
#include <string>

#include "libdb/catalog.h"
#include "libutil/program.h"

namespace opaline::db {

// Slices that follow each other, added up.
struct Stretch {
  Period period;
  int64_t step = 0;       // its number among the steps of the selection
  size_t counts_end = 0;  // its counts start where those of the stretch before end
  std::vector<uint64_t> counters;
};

// One segment's selected slices. Without stretches, its counts have no known time.
struct Segment {
  Run run;
  Slice total;
  std::vector<Stretch> stretches{};
};

// What all the segments of one run came to.
struct RunOutcome {
  Run run;
  bool ended = false;            // false while it records, and after a crash
  bool is_selected = false;      // whether any of it lies in the period
  uint64_t missing_slices = 0;   // between those that were read
  uint64_t missing_samples = 0;  // that those slices held
};

struct TimeSelection {
  Period period;
  int64_t step = 0;  // the length of a stretch; 0 for one in each segment

  // Whether most of a slice lies in the period, or most of the period in the slice.
  [[nodiscard]] bool includes(const Period& slice) const;
  [[nodiscard]] int64_t step_of(const Period& slice) const { return step == 0 ? 0 : slice.middle() / step; }
};

// What the profiles hold, whatever is selected.
struct Extent {
  Period period{INT64_MAX, INT64_MIN};
  std::optional<int64_t> complete_from;  // if older samples were dropped to keep within a size
  uint64_t samples_without_clock = 0;    // from boots whose clock was never set
};

// Reads segments, and counts each slice of a run once however often it was written or merged.
// Files that are empty, foreign or damaged are named through `notify`; a newer format throws Error.
class DatabaseReader {
 public:
  using Visit = std::function<void(Segment&&)>;
  using Select = std::function<TimeSelection(const Extent&)>;

  DatabaseReader(Visit visit, Notify notify) : visit_(std::move(visit)), notify_(std::move(notify)) {}

  // Safe while a collector writes, merges or deletes there, also over NFS. With `select`, only the segments
  // that it needs are decoded, and `catalog` can carry what is known from one reader to the next.
  Extent read_directories(std::span<const std::string> directories, const Select& select = {},
                          Catalog* catalog = nullptr);
  // From now on `read_directories` adds each file to `files`, with the very bytes that it has read.
  void keep_files_in(std::vector<Outline>& files) { kept_files_ = &files; }
  // A run's segments must come in the order of their slices.
  void read_segment(const std::string& path, std::string_view bytes, int64_t boot_time = 0);

  [[nodiscard]] const std::vector<RunOutcome>& runs() const { return runs_; }

 private:
  struct Progress {
    size_t index = 0;  // into runs_
    uint64_t next_slice = 0;
    uint64_t samples = 0;
    bool may_lack_start = false;  // the daemon drops a run's oldest slices by design
  };

  Progress& progress_of(const Run& run);
  // Whether the slices are new.
  bool advance(Progress& progress, const BlockPlace& place, bool ends_run);
  void read_outlined(const Outline& outline);
  [[nodiscard]] bool needs(const Outline& outline) const;

  Visit visit_;
  Notify notify_;
  Decompressor decompressor_;
  TimeSelection selection_;
  std::vector<Outline>* kept_files_ = nullptr;
  std::vector<RunOutcome> runs_;
  HashMap<uint64_t, Progress> progress_;
};

}  // namespace opaline::db
