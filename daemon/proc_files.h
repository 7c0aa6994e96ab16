// Running processes as /proc shows them.
#pragma once

#include <optional>
#include <string>

#include "daemon/address_space.h"
#include "libevents/records.h"

namespace opaline {

// Tells `sink` of a process as if it had just started: its name, then its program, then its other mappings.
// Tells nothing if it has gone.
void replay_process(uint32_t pid, RecordSink& sink);

std::string thread_name(uint32_t pid, uint32_t tid);

// False once all its threads have ended, even if nobody has waited for it.
bool is_running(uint32_t pid);
bool is_blocked(uint32_t tid);

// By the wall clock.
std::optional<int64_t> process_start_time(uint32_t pid);

// Whether tasks outside this process's pid namespace can be sampled, which then all have pid 0.
bool is_in_pid_namespace();

// The ways to the file of a mapping, best first. A path is only a hint: by now the process may be gone, and
// the file replaced or overwritten.
struct FileRoute {
  std::string path;
  bool is_mapped_file;  // whether it leads to what the process has mapped now, whatever its name
};
std::vector<FileRoute> routes_through_process(uint32_t pid, const Mapping& mapping);

// Whether `fd` is the inode that was mapped, as far as the kernel has said which that was.
bool is_inode_of(int fd, const MappedFile& file);
// Likewise, and that it has not been written since.
bool is_file_of(int fd, const Mapping& mapping, const FileRoute& route);

// Fewer bytes if they cannot be read. Pid 0 is this process.
std::string read_process_memory(uint32_t pid, uint64_t address, size_t size);

}  // namespace opaline
