#pragma once

#include "libevents/naming/event_code.h"

namespace opaline {

bool is_cycles(const perf_event_attr& attr);

struct CycleRate {
  uint64_t hertz = 0;               // on a busy CPU at its fastest; 0 if it is not known
  bool are_counters_taken = false;  // the event opened, but got no counter
};

// Counts on the calling thread, for a fraction of a millisecond.
CycleRate measure_cycle_rate(const EventCode& code);

}  // namespace opaline
