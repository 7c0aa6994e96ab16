#pragma once

#include "libcollect/processes/cgroups.h"
#include "libcollect/processes/process_lookup.h"
#include "libutil/clock.h"

namespace opaline {

// Processes that run on this machine while they are recorded, so that /proc knows them.
class LiveProcesses : public ProcessLookup {
 public:
  [[nodiscard]] int64_t local_time(int64_t record_time) const override { return record_time; }
  [[nodiscard]] int64_t end_of_slice(const db::TimeSpan& /*slice*/) const override { return monotonic_now(); }
  [[nodiscard]] bool is_this_boot() const override { return true; }
  [[nodiscard]] bool is_live() const override { return true; }
  [[nodiscard]] bool hides_other_namespaces() const override { return is_in_pid_namespace(); }

  void replay(uint32_t pid, RecordSink& sink) const override { replay_process(pid, sink); }
  [[nodiscard]] FoundThread find_thread(uint32_t pid, uint32_t tid) const override;

  void note_cgroup(const CgroupRecord& cgroup) override { cgroups_.add(cgroup.id, cgroup.path); }
  std::string cgroup_of(uint32_t pid, const SampleRecord& sample) override;

  [[nodiscard]] std::vector<FileRoute> routes_to(uint32_t pid, const Mapping& mapping) const override;
  [[nodiscard]] std::string root_of(uint32_t pid) const override;
  [[nodiscard]] std::string read_memory(uint32_t pid, uint64_t address, size_t size) const override;
  [[nodiscard]] std::optional<TemporaryFiles> temporary_files_of(uint32_t pid,
                                                                 int64_t started) const override;

 private:
  CgroupPaths cgroups_;
};

}  // namespace opaline
