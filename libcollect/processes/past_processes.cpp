#include "libcollect/processes/past_processes.h"

#include <unistd.h>

#include <cstdlib>

#include "libimage/debug/finder.h"
#include "libutil/clock.h"
#include "libutil/text.h"

namespace opaline {

std::vector<FileRoute> PastProcesses::routes_to(uint32_t /*pid*/, const Mapping& mapping) const {
  const MappedFile& file = *mapping.file;
  if (file.inode == 0 && file.build_id.empty()) return {};
  std::vector<FileRoute> routes = {{file.path, false}};
  // perf keeps a copy of each binary that it has seen.
  if (const char* const home = std::getenv("HOME"); home != nullptr && is_build_id(file.build_id)) {
    routes.push_back({sformat("{}/.debug/{}/elf", home, build_id_path(file.build_id)), false});
  }
  return routes;
}

std::optional<TemporaryFiles> PastProcesses::temporary_files_of(uint32_t pid, int64_t started) const {
  constexpr int64_t kLatestWriteAfterEnd = 10 * kSecond;
  if (!recording_.is_this_boot) return std::nullopt;
  return TemporaryFiles{.pid = pid,
                        .owner = geteuid(),
                        .earliest = to_wall_time(started),
                        .latest = to_wall_time(recording_.end) + kLatestWriteAfterEnd};
}

}  // namespace opaline
