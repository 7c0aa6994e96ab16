// The files in which JIT compilers describe their code. Another user may have written them.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

#include "libutil/file.h"

namespace opaline {

struct JitFunction {
  uint64_t start = 0;
  uint64_t size = 0;
  int64_t time = 0;  // from when on it was there; 0 if the file does not say
  std::string name;

  bool operator==(const JitFunction&) const = default;
};

using JitVisit = std::function<void(JitFunction)>;

inline constexpr uint64_t kLargestPerfMap = 256 << 20;
inline constexpr size_t kLongestJitName = 4096;

// /tmp/perf-PID.map, with a line "START SIZE name" for each function.
class PerfMapFile {
 public:
  // This user's or root's file in this /tmp, if it was last written between two times on the wall clock.
  PerfMapFile(uint32_t pid, int64_t earliest, int64_t latest);
  // The file as a running process sees it. `started` is for if it has already gone.
  static PerfMapFile of_process(uint32_t pid, int64_t started);

  // Passes on the lines that are new since the last call. Bad lines are skipped.
  void read_new(const JitVisit& visit);
  [[nodiscard]] bool was_found() const { return inode_ != 0; }

 private:
  UniqueFd directory_;  // the process's own /tmp
  std::string path_;
  uid_t owner_;
  int64_t earliest_;
  int64_t latest_;
  uint64_t inode_ = 0;
  uint64_t size_ = 0;
  uint64_t position_ = 0;
};

// jit-PID.dump, in the format of perf's jitdump specification.
class JitDumpFile {
 public:
  explicit JitDumpFile(UniqueFd fd) : fd_(std::move(fd)) {}

  // Passes on the whole records that are new since the last call. A moved function has no name, and the
  // address that it came from as its `origin`.
  void read_new(const std::function<void(JitFunction, uint64_t origin)>& visit);

 private:
  bool read_header();

  UniqueFd fd_;
  uint64_t position_ = 0;
  bool has_monotonic_times_ = true;
};

}  // namespace opaline
