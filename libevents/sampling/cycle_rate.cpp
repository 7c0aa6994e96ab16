#include "libevents/sampling/cycle_rate.h"

#include "libevents/kernel/perf_event.h"
#include "libutil/clock.h"
#include "libutil/text.h"

namespace opaline {
namespace {

EventReading count_while_spinning(perf_event_attr attr) {
  constexpr int64_t kSpin = kMillisecond / 5;
  constexpr int kTurnsBetweenLooks = 20'000;  // reading the clock can be a system call, which is not counted
  apply_common_settings(attr, KernelLevel::kBase);
  attr.disabled = attr.precise_ip = attr.exclude_user = 0;
  attr.exclude_kernel = attr.exclude_hv = 1;
  const UniqueFd counter = open_perf_event(attr, {});
  if (!counter) return {};
  for (const int64_t end = monotonic_now() + kSpin; monotonic_now() < end;) {
    for (volatile int turn = 0; turn < kTurnsBetweenLooks;) turn = turn + 1;
  }
  return read_event(counter.get());
}

uint64_t highest_clock_rate(int cpu) {
  const std::string path = sformat("/sys/devices/system/cpu/cpu{}/cpufreq/cpuinfo_max_freq", cpu);
  return parse_number<uint64_t>(read_setting(path)).value_or(0) * 1000;
}

uint32_t generic_code(const perf_event_attr& attr) {
  return static_cast<uint32_t>(attr.config);  // the upper half names a hybrid CPU's kind of core
}

}  // namespace

bool is_cycles(const perf_event_attr& attr) {
  return attr.type == PERF_TYPE_HARDWARE && (generic_code(attr) == PERF_COUNT_HW_CPU_CYCLES ||
                                             generic_code(attr) == PERF_COUNT_HW_REF_CPU_CYCLES);
}

CycleRate measure_cycle_rate(const EventCode& code) {
  const EventReading reading = count_while_spinning(code.attr);
  CycleRate rate;
  if (reading.running_ns != 0) rate.hertz = reading.value * kSecond / reading.running_ns;
  // On a hybrid CPU this thread may just be on the other kind of core.
  rate.are_counters_taken = reading.running_ns == 0 && reading.enabled_ns != 0 && code.core_type.empty();
  // The CPU may be saving power just now.
  if (generic_code(code.attr) == PERF_COUNT_HW_CPU_CYCLES)
    rate.hertz = std::max(rate.hertz, highest_clock_rate(code.cpus.empty() ? 0 : code.cpus.front()));
  return rate;
}

}  // namespace opaline
