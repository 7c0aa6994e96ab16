// Turns what the user asked for into what this kernel allows.
#pragma once

#include <vector>

#include "libdb/model.h"
#include "libevents/event_spec.h"
#include "libevents/perf_event.h"
#include "libutil/program.h"

namespace opaline {

inline constexpr uint64_t kDefaultFrequency = 997;  // a prime, so as not to beat with periodic work
inline constexpr uint32_t kDefaultStackSize = 32 << 10;
inline constexpr uint32_t kLargestStackSize = 63 << 10;  // a record is at most 64 KB

struct SamplingRequest {
  std::vector<EventSpec> events;  // none for the default
  uint64_t frequency = kDefaultFrequency;
  db::StackMode stacks = db::StackMode::kFlat;
  uint32_t stack_size = kDefaultStackSize;
};

struct PlannedEvent {
  db::Event description;
  perf_event_attr attr{};
  bool can_tally = false;  // whether a task's count says how many samples it should have had
};

struct SamplingPlan {
  KernelLevel level = KernelLevel::kBase;
  db::StackMode stacks = db::StackMode::kFlat;
  std::vector<PlannedEvent> events;
};

// Tries each event in `scopes`, of which there is at least one. Tells of each fallback through `notify`, and
// throws Error where there is none.
SamplingPlan plan_sampling(const SamplingRequest& request, const std::vector<EventScope>& scopes,
                           const Notify& notify);

}  // namespace opaline
