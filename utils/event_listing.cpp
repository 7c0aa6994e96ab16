#include "utils/event_listing.h"

#include <map>

#include "libevents/counting/device_counters.h"
#include "libevents/kernel/perf_event.h"
#include "libevents/naming/event_code.h"
#include "libutil/json.h"
#include "libutil/xml.h"

namespace opaline {
namespace {

bool can_open(const std::string& name) {
  std::vector<EventCode> codes;
  try {
    codes = resolve_event({.name = name});
  } catch (const Error&) {
    return false;
  }
  const EventCode& code = codes.front();
  perf_event_attr attr = code.attr;
  attr.disabled = 1;
  const EventScope scope{.task = code.is_uncore() ? -1 : 0,
                         .cpu = code.cpus.empty() ? -1 : code.cpus.front()};
  if (open_perf_event(attr, scope)) return true;
  attr.exclude_kernel = attr.exclude_hv = 1;
  return !code.happens_in_kernel() && open_perf_event(attr, scope);
}

uint64_t least_count(const NamedEvent& event) {
  return event.name.ends_with("-clock") || event.name == kWallEvent ? 10'000 : 1;
}

}  // namespace

std::vector<NamedEvent> list_working_events() {
  std::vector<NamedEvent> events = list_event_names();
  // A PMU takes any of its codes or none, and each try of a tracepoint takes many milliseconds.
  std::map<std::string, bool> sources = {{"tracepoint", can_open("context-switches")}};
  for (const NamedEvent& event : events) {
    if (event.source == "generic" || event.source == "tracepoint" || sources[event.source]) continue;
    sources[event.source] =
        can_open(event.unit_masks.empty() ? event.name : event.name + ":" + event.unit_masks.front().name);
  }
  std::erase_if(events, [&](const NamedEvent& event) {
    return !(event.source == "generic" ? can_open(event.name) : sources[event.source]);
  });
  std::vector<NamedEvent> devices;
  for (const auto& [name, value] :
       DeviceCounters().read(ReadPoint::kCached, [](const std::string&) { return true; }))
    devices.push_back({name, "device", "a device's counter, for ocount and --counters"});
  events.insert(std::ranges::find(events, "tracepoint", &NamedEvent::source), devices.begin(), devices.end());
  return events;
}

uint64_t default_unit_mask(const NamedEvent& event) {
  uint64_t mask = 0;
  for (const UnitMask& one : event.unit_masks) mask |= one.is_default ? one.code : 0;
  return mask;
}

std::string listing_text(const EventListing& listing) {
  std::string text = sformat(
      "oprofile: available events for CPU type \"{}\"\n\nGive one as "
      "NAME[:COUNT[:UNITMASK[:KERNEL[:USER]]]], in any letter case. "
      "'ophelp --search WORD' finds some.\n\n",
      listing.cpu);
  for (const NamedEvent& event : listing.events) {
    append_format(text, "{}: (counter: all)\n\t{} (min count: {})\n", printable(event.name),
                  printable(event.description), least_count(event));
    if (!event.unit_masks.empty())
      append_format(text, "\tUnit masks (default 0x{:x})\n\t----------\n", default_unit_mask(event));
    for (const UnitMask& mask : event.unit_masks)
      append_format(text, "\t0x{:02x}: (name={}) {}\n", mask.code, mask.name, printable(mask.description));
  }
  return text;
}

std::string listing_xml(const EventListing& listing) {
  std::string text =
      sformat("<?xml version=\"1.0\" ?>\n<help_events>\n<header title=\"{}\" schemaversion=\"2.1\"/>\n",
              xml_text(listing.cpu));
  for (const NamedEvent& event : listing.events) {
    append_format(text, "<event event_name=\"{}\" desc=\"{}\" counter_mask=\"all\" min_count=\"{}\">\n",
                  xml_text(event.name), xml_text(event.description), least_count(event));
    if (!event.unit_masks.empty())
      append_format(text, "<unit_masks default=\"{}\">\n", default_unit_mask(event));
    for (const UnitMask& mask : event.unit_masks)
      append_format(text, "<unit_mask name=\"{}\" mask=\"{}\" desc=\"{}\"/>\n", xml_text(mask.name),
                    mask.code, xml_text(mask.description));
    text += event.unit_masks.empty() ? "</event>\n" : "</unit_masks>\n</event>\n";
  }
  return text + "</help_events>\n";
}

std::string listing_json(const EventListing& listing) {
  Json json;
  const auto write_mask = [&](const UnitMask& mask) {
    json.object("name", mask.name, "code", mask.code, "description", mask.description, "default",
                mask.is_default);
  };
  json.object("cpu", listing.cpu, "events", json.each(listing.events, [&](const NamedEvent& event) {
    json.object("name", event.name, "source", event.source, "description", event.description, "code",
                event.code, "unit_masks", json.each(event.unit_masks, write_mask));
  }));
  return json.take() + "\n";
}

}  // namespace opaline
