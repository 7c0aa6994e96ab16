// perf_event_open, on kernels from 3.10 on.
#pragma once

#include <sys/types.h>

#include <string>

#include "libevents/kernel/abi.h"
#include "libutil/error.h"
#include "libutil/file.h"

namespace opaline {

inline constexpr pid_t kAllTasks = -1;
inline constexpr pid_t kThisTask = 0;
inline constexpr int kAnyCpu = -1;

// What an event watches, as perf_event_open takes it.
struct EventScope {
  pid_t task = kThisTask;
  int cpu = kAnyCpu;
  int cgroup_fd = -1;
};

// One for each thread. Throws Error for a process that is not there.
std::vector<EventScope> scopes_of_processes(const std::vector<pid_t>& pids);

// Leaves guests out where the PMU cannot count them. Empty, with `errno` set, on failure.
UniqueFd open_perf_event(perf_event_attr attr, const EventScope& scope, int group_leader = -1);

// Whether an `errno` value of `open_perf_event` says that no PMU can do what was asked.
bool is_unsupported(int code);

// For a user who may profile only user space.
Error explain_hidden_kernel(const std::string& failure);

// Names the obstacle behind a failure of `open_perf_event`. `event` is the name of what was asked for.
Error explain_open_failure(int code, const std::string& event, const EventScope& scope);

// Each includes those before it.
enum class KernelLevel : uint8_t {
  kBase,           // 3.10
  kMappingInodes,  // 3.16; also dummy events, and a flag for exec
  kClockChoice,    // 4.1
  kKernelSymbols,  // 5.1
  kLostCounts,     // 6.0
  kOwnHeaders,     // from September 2026: asking for build-ids or kernel symbols harms no other listener
};

// Asks the kernel itself, since vendors backport. Throws Error if it allows no event in `scope`.
KernelLevel probe_kernel_level(const EventScope& scope);

// Sets what all events of a recording must agree on.
void apply_common_settings(perf_event_attr& attr, KernelLevel level);

// An event that counts nothing, and reports mappings and tasks.
perf_event_attr tracking_attr(KernelLevel level);

struct EventReading {
  uint64_t value = 0;
  uint64_t running_ns = 0;
  uint64_t lost = 0;  // 0 before kLostCounts
  // More than `running_ns` if the event took turns at a counter, or its task also ran on other CPUs.
  uint64_t enabled_ns = 0;

  EventReading& operator+=(const EventReading& other);
};

// For an event whose read format has both times, as with the common settings.
EventReading read_event(int fd);

}  // namespace opaline
