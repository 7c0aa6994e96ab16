#pragma once

#include "libcollect/processes/process_lookup.h"

namespace opaline {

// The processes of a recording that was made earlier, and maybe elsewhere. /proc knows nothing of them, and
// only files that they left behind can be found.
class PastProcesses : public ProcessLookup {
 public:
  struct Recording {
    int64_t end = 0;  // by this machine's monotonic clock
    bool is_this_boot = false;
  };

  explicit PastProcesses(Recording recording) : recording_(recording) {}

  [[nodiscard]] int64_t local_time(int64_t /*record_time*/) const override { return recording_.end; }
  [[nodiscard]] int64_t end_of_slice(const db::TimeSpan& slice) const override { return slice.end; }
  [[nodiscard]] bool is_this_boot() const override { return recording_.is_this_boot; }
  [[nodiscard]] bool is_live() const override { return false; }
  [[nodiscard]] bool hides_other_namespaces() const override { return false; }

  void replay(uint32_t /*pid*/, RecordSink& /*sink*/) const override {}
  [[nodiscard]] FoundThread find_thread(uint32_t /*pid*/, uint32_t /*tid*/) const override { return {}; }

  void note_cgroup(const CgroupRecord& /*cgroup*/) override {}
  std::string cgroup_of(uint32_t /*pid*/, const SampleRecord& /*sample*/) override { return {}; }

  [[nodiscard]] std::vector<FileRoute> routes_to(uint32_t pid, const Mapping& mapping) const override;
  [[nodiscard]] std::string root_of(uint32_t /*pid*/) const override { return {}; }
  [[nodiscard]] std::string read_memory(uint32_t /*pid*/, uint64_t /*address*/,
                                        size_t /*size*/) const override {
    return {};
  }
  [[nodiscard]] std::optional<TemporaryFiles> temporary_files_of(uint32_t pid,
                                                                 int64_t started) const override;

 private:
  Recording recording_;
};

}  // namespace opaline
