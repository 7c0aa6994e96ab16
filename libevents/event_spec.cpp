#include "libevents/event_spec.h"

#include <perfmon/pfmlib_perf_event.h>

#include <array>
#include <cctype>

#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline {
namespace {

struct CommonEvent {
  std::string_view name;
  uint32_t type;
  uint64_t config;
  std::string_view description;
};

// The defaults, and OProfile's names for cycles, work on any CPU model and need no tables set up.
constexpr std::array kCommonEvents = {
    CommonEvent{"cpu-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, "CPU time in nanoseconds"},
    CommonEvent{"cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, "CPU cycles"},
    CommonEvent{"CPU_CLK_UNHALTED", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, "CPU cycles"},
    CommonEvent{"CPU_CYCLES", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, "CPU cycles"},
    CommonEvent{"CPU_CLK", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, "CPU cycles"},
};

bool has_unit_mask(const EventSpec& spec) {
  return !spec.unit_mask.empty() && parse_integer(spec.unit_mask) != 0;
}

}  // namespace

EventSpec parse_event_spec(std::string_view text) {
  const auto bad = [&](const std::string& cause) {
    return Error(sformat("bad event '{}'", text), cause,
                 "write NAME[:COUNT[:UNITMASK[:KERNEL[:USER]]]], as in cpu-clock:1000000");
  };
  std::string_view rest = trim(text);
  EventSpec spec;
  if (const size_t pmu = rest.find("::"); pmu != std::string_view::npos && pmu == rest.find(':') &&
                                          pmu + 2 < rest.size() &&
                                          std::isalpha(static_cast<unsigned char>(rest[pmu + 2])) != 0) {
    spec.name = rest.substr(0, pmu + 2);
    rest.remove_prefix(pmu + 2);
  }
  spec.name += take_field(rest, ':');
  if (spec.name.empty()) throw bad("it has no name");
  if (const std::string_view count = take_field(rest, ':'); !count.empty()) {
    spec.period = parse_integer(count).value_or(0);
    if (spec.period == 0 || spec.period > INT64_MAX)
      throw bad(sformat("the count '{}' is not a positive number", count));
  }
  spec.unit_mask = take_field(rest, ':');
  for (bool* const mode : {&spec.kernel, &spec.user}) {
    const std::string_view flag = take_field(rest, ':');
    if (!flag.empty() && flag != "0" && flag != "1") throw bad("KERNEL and USER are 0 or 1");
    *mode = flag != "0";
  }
  if (!rest.empty()) throw bad("it has too many fields");
  if (!spec.kernel && !spec.user) throw bad("with KERNEL and USER both 0 there is nothing to sample");
  return spec;
}

EventCode resolve_event(const EventSpec& spec) {
  EventCode code;
  for (const CommonEvent& event : kCommonEvents) {
    if (has_unit_mask(spec) || !equal_ignoring_case(spec.name, event.name)) continue;
    code.attr.type = event.type;
    code.attr.config = event.config;
    code.description = event.description;
    return code;
  }
  const std::string name = has_unit_mask(spec) ? spec.name + ":" + spec.unit_mask : spec.name;
  pfm_perf_encode_arg_t request{};
  request.attr = &code.attr;
  request.size = sizeof(request);
  int result = pfm_initialize();
  if (result == PFM_SUCCESS)
    result = pfm_get_os_event_encoding(name.c_str(), PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT, &request);
  if (result != PFM_SUCCESS) {
    throw Error(
        sformat("unknown event '{}'", name),
        sformat("libpfm4 says \"{}\" for this CPU", pfm_strerror(result)),
        "use one of its names, or a generic one such as cycles, instructions, cpu-clock or page-faults");
  }
  pfm_event_info_t info{};
  info.size = sizeof(info);
  if (pfm_get_event_info(request.idx, PFM_OS_PERF_EVENT, &info) == PFM_SUCCESS) code.description = info.desc;
  return code;
}

}  // namespace opaline
