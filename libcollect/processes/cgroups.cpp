#include "libcollect/processes/cgroups.h"

#include <sys/stat.h>

#include "libevents/kernel/machine.h"
#include "libutil/file.h"
#include "libutil/text.h"

namespace opaline {

void CgroupPaths::add(uint64_t id, std::string_view path) {
  constexpr size_t kMostPaths = 1 << 13;  // those that still exist are found again
  if (paths_.size() >= kMostPaths) paths_.clear();
  paths_[static_cast<uint32_t>(id)] = path;
}

void CgroupPaths::walk(const std::string& root, const std::string& path) {
  struct stat status {};
  if (lstat((root + path).c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return;
  paths_[static_cast<uint32_t>(status.st_ino)] = path.empty() ? "/" : path;
  if (status.st_nlink == 2) return;  // no directories below
  for (const std::string& name : names_in(root + path)) walk(root, sformat("{}/{}", path, name));
}

const std::string& CgroupPaths::path_of(uint64_t id) {
  if (!paths_.contains(static_cast<uint32_t>(id))) walk(cgroup_root(), "");
  return paths_[static_cast<uint32_t>(id)];
}

std::vector<uint32_t> processes_in_cgroup(const std::string& directory) {
  std::vector<uint32_t> pids;
  for (const std::string& file : list_tree(directory)) {
    if (base_name(file) != "cgroup.procs") continue;
    for_each_line(open_regular_file(sformat("{}/{}", directory, file)).get(), [&](std::string_view line) {
      if (const auto pid = parse_number<uint32_t>(line)) pids.push_back(*pid);
      return true;
    });
  }
  return pids;
}

std::string cgroup_of_process(uint32_t pid) {
  std::string path;
  // "number:controllers:path". The perf_event controller is in the unified tree, unless it has its own.
  for_each_line(open_regular_file(sformat("/proc/{}/cgroup", pid)).get(), [&](std::string_view line) {
    take_field(line, ':');
    const std::string_view controllers = take_field(line, ':');
    const bool is_own = controllers.find("perf_event") != std::string_view::npos;
    if (is_own || controllers.empty()) path = line;
    return !is_own;
  });
  return path;
}

}  // namespace opaline
