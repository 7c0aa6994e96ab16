// What a perf.data file says about its recording, in its header or in the records that stand for one.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "libdb/model.h"
#include "libevents/kernel/records.h"

namespace opaline {

inline constexpr size_t kMostPerfEvents = 512;

struct PerfEvent {
  perf_event_attr attr{};
  std::string name;  // empty if the file has none

  [[nodiscard]] db::Event describe() const;
  [[nodiscard]] db::StackMode stack_mode() const;
};

// The bytes that it is given are untrusted. Each `add_` call returns false if they are malformed.
class PerfHeader {
 public:
  bool add_event(std::string_view attr, std::string_view ids);
  bool add_feature(uint64_t feature, std::string_view bytes);
  // For one of perf's own records. Those that say nothing about the recording are ignored.
  bool add_record(uint32_t type, std::string_view record);
  static bool is_wanted(uint64_t feature);

  // The event that one of the kernel's records belongs to; nullopt for a sample of an unknown one.
  [[nodiscard]] std::optional<uint32_t> event_of(std::string_view record) const;

  std::endian order = std::endian::little;
  std::vector<PerfEvent> events;
  db::Machine machine;
  std::map<std::string, std::string, std::less<>> build_ids;  // raw, by path

 private:
  void add_build_id(std::string_view record);
  bool add_event_names(ByteCursor& cursor);

  HashMap<uint64_t, uint32_t> events_by_id_;
};

}  // namespace opaline
