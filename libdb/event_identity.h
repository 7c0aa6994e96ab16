// When two runs sampled the same event, so that their samples add up.
#pragma once

#include <tuple>

#include "libdb/model.h"

namespace opaline::db {

// Refers into `event`. A fleet stores a hash of these fields, so their types and order must not change.
inline auto identity_of(const Event& event) {
  return std::tie(event.name, event.period, event.frequency, event.unit_mask, event.kernel, event.user,
                  event.core_type);
}

inline bool is_same_event(const Event& a, const Event& b) { return identity_of(a) == identity_of(b); }

// A hybrid CPU has a run for each kind of core.
inline bool is_same_event_on_any_core(const Event& a, Event b) {
  b.core_type = a.core_type;
  return is_same_event(a, b);
}

}  // namespace opaline::db
