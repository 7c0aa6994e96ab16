#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "daemon/address_space.h"
#include "daemon/jit_code.h"
#include "libevents/records.h"

namespace opaline {

struct Process {
  uint32_t pid = 0;
  std::string name;
  std::string application;  // empty for a kernel thread, and during an exec
  int64_t started = 0;
  AddressSpace space;
  std::shared_ptr<JitCode> jit;
  int64_t renamed_at = -1;  // where a rename may have been an exec
};

struct Task {
  uint32_t tid = 0;
  std::shared_ptr<Process> process;
  std::string name;
  uint64_t version = 0;               // changes with anything that `describe` gives
  bool has_ended = false;             // or may have
  uint64_t exit_number = 0;           // 0 until a record tells of its exit
  std::optional<uint64_t> cgroup_id;  // nullopt until its first sample
  std::string cgroup;
  bool was_seen = true;  // since the last sweep
  // The sum of its samples' periods, for each event and CPU that has any.
  std::vector<std::pair<uint64_t, uint64_t>> sampled;

  [[nodiscard]] bool has_exited() const { return exit_number != 0; }

  uint64_t& sampled_on(uint32_t event, uint32_t cpu) {
    const uint64_t key = uint64_t{event} << 32 | cpu;
    for (auto& [place, sum] : sampled) {
      if (place == key) return sum;
    }
    return sampled.emplace_back(key, 0).second;
  }

  [[nodiscard]] db::Thread describe() const {
    return {process->pid,  tid,   name, process->application.empty() ? process->name : process->application,
            process->name, cgroup};
  }
};

// The tasks that records have told of. Ended ones linger for a moment, since samples can follow their exit.
class ProcessTable {
 public:
  // Null if it is not known.
  Task* find(uint32_t pid, uint32_t tid);
  [[nodiscard]] bool has_process(uint32_t pid) const;
  // Adds a task to its process, which is added too if need be. An empty name means that of the process.
  Task& add(uint32_t pid, uint32_t tid, std::string name);

  void move_to_cgroup(Task& task, uint64_t id, std::string path);
  void on_fork(const Record& record, const ForkRecord& fork);
  void on_name(const Record& record, const NameRecord& name);
  // May remove other tasks, which ended long before.
  void on_exit(Task& task);
  // Returns the task if the mapping is that of its new program.
  Task* on_map(const Record& record, Mapping mapping);

  [[nodiscard]] std::vector<uint32_t> pids() const;
  // After records were lost: what does not show itself again may have ended unseen.
  void doubt_all();
  void sweep();

 private:
  void forget_ended_processes();
  std::shared_ptr<Process> find_process(uint32_t pid) const;
  Task& place(uint32_t tid, std::shared_ptr<Process> process, std::string name);
  std::shared_ptr<Process> begin_process(uint32_t pid, Process process);

  std::unordered_map<uint32_t, Task> tasks_;
  HashMap<uint32_t, std::weak_ptr<Process>> processes_;
  uint64_t last_version_ = 0;
  uint64_t exits_ = 0;
};

}  // namespace opaline
