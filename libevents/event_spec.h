#pragma once

#include <string>
#include <string_view>

#include "libevents/abi.h"

namespace opaline {

// NAME[:COUNT[:UNITMASK[:KERNEL[:USER]]]]
struct EventSpec {
  std::string name;
  uint64_t period = 0;  // 0 to sample by frequency
  std::string unit_mask;
  bool kernel = true;
  bool user = true;
};

// Throws Error if `text` is malformed.
EventSpec parse_event_spec(std::string_view text);

struct EventCode {
  perf_event_attr attr{};  // says which event, and nothing of how to sample it
  std::string description;

  [[nodiscard]] bool is_clock() const {
    return attr.type == PERF_TYPE_SOFTWARE && attr.config <= PERF_COUNT_SW_TASK_CLOCK;
  }
};

// Throws Error for a name that is not known on this machine.
EventCode resolve_event(const EventSpec& spec);

}  // namespace opaline
