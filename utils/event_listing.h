// What ophelp lists, and its layouts.
#pragma once

#include <string>
#include <vector>

#include "libevents/naming/event_names.h"

namespace opaline {

struct EventListing {
  std::string cpu;
  std::vector<NamedEvent> events;
};

// The events and devices' counters that this user can count here, found by trying.
std::vector<NamedEvent> list_working_events();

std::string listing_text(const EventListing& listing);
std::string listing_xml(const EventListing& listing);
std::string listing_json(const EventListing& listing);

uint64_t default_unit_mask(const NamedEvent& event);

}  // namespace opaline
