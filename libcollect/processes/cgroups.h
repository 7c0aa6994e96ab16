#pragma once

#include <string>
#include <vector>

#include "libutil/interner.h"

namespace opaline {

// The paths of the cgroups that samples name by number. Use from the draining thread.
class CgroupPaths {
 public:
  // For a cgroup that is made while recording, and may soon be gone.
  void add(uint64_t id, std::string_view path);
  // Empty if it is not known.
  const std::string& path_of(uint64_t id);

 private:
  void walk(const std::string& root, const std::string& path);

  HashMap<uint32_t, std::string> paths_;  // by inode, which is the low half of the id
};

// With those in the cgroups below it.
std::vector<uint32_t> processes_in_cgroup(const std::string& directory);

// For a kernel whose samples do not say. Empty if the process has gone.
std::string cgroup_of_process(uint32_t pid);

}  // namespace opaline
