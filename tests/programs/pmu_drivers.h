// What the drivers of some real machines accept, and which counters each event can use, as of Linux 6.12.
#pragma once

#include <errno.h>
#include <linux/perf_event.h>
#include <stdint.h>

enum Driver { kNoDriver, kIntel, kAmd, kIbs, kArm, kApple, kUncore };
enum Cores { kAllCores, kFirstCore, kOtherCores };
enum { kMostPmus = 4 };

struct Pmu {
  const char* name;
  enum Driver driver;
  uint32_t type;
  unsigned general;  // a bit for each counter that takes any event
  enum Cores cores;
};

struct Machine {
  const char* name;
  struct Pmu pmus[kMostPmus];
  int has_watchdog;         // the NMI watchdog keeps a counter for cycles
  int refuses_typed_codes;  // a generic event cannot name its PMU, as on ARM before Linux 6.6
};

static const struct Machine kMachines[] = {
    {"intel",
     {{"cpu", kIntel, PERF_TYPE_RAW, 0xf, kAllCores},
      {"power", kUncore, 42, 0xff, kAllCores},
      {"uncore_imc_0", kUncore, 43, 0xf, kAllCores}},
     .has_watchdog = 1},
    {"intel-hybrid",
     {{"cpu_core", kIntel, PERF_TYPE_RAW, 0xff, kFirstCore}, {"cpu_atom", kIntel, 40, 0x3f, kOtherCores}},
     .has_watchdog = 1},
    {"amd",
     {{"cpu", kAmd, PERF_TYPE_RAW, 0x3f, kAllCores}, {"ibs_op", kIbs, 41, 1, kAllCores}},
     .has_watchdog = 1},
    {"arm", {{"armv8_pmuv3_0", kArm, 40, 0x3f, kAllCores}}, .refuses_typed_codes = 0},
    {"big-little",
     {{"armv8_cortex_a72", kArm, 40, 0x3f, kFirstCore}, {"armv8_cortex_a53", kArm, 41, 0x3f, kOtherCores}},
     .refuses_typed_codes = 1},
    {"apple",
     {{"apple_firestorm_pmu", kApple, 40, 0x3fc, kFirstCore},
      {"apple_icestorm_pmu", kApple, 41, 0x3fc, kOtherCores}},
     .refuses_typed_codes = 0},
};

// Counters that take one event only.
enum { kCycleCounter = 1 << 16, kInstructionCounter = 1 << 17, kReferenceCounter = 1 << 18 };

static int is_generic(const struct perf_event_attr* attr) {
  return attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE;
}

static int is_event(const struct perf_event_attr* attr, uint32_t generic) {
  return attr->type == PERF_TYPE_HARDWARE && (uint32_t)attr->config == generic;
}

static int has_exclusions(const struct perf_event_attr* attr) {
  return attr->exclude_user || attr->exclude_kernel || attr->exclude_hv || attr->exclude_idle ||
         attr->exclude_guest || attr->exclude_host;
}

static int covers(const struct Pmu* pmu, int cpu) {
  return cpu < 0 || pmu->cores == kAllCores || (pmu->cores == kFirstCore) == (cpu == 0);
}

// A bit for each counter that can count the event. None if the PMU does not have it.
static unsigned counters_for(const struct Pmu* pmu, const struct perf_event_attr* attr) {
  const int is_cycles = is_event(attr, PERF_COUNT_HW_CPU_CYCLES);
  const int is_instructions = is_event(attr, PERF_COUNT_HW_INSTRUCTIONS);
  if (is_event(attr, PERF_COUNT_HW_REF_CPU_CYCLES)) return pmu->driver == kIntel ? kReferenceCounter : 0;
  switch (pmu->driver) {
    case kIntel:
      if (attr->precise_ip) return pmu->general;
      return pmu->general | (is_cycles ? kCycleCounter : 0) | (is_instructions ? kInstructionCounter : 0);
    case kArm:
      return pmu->general | (is_cycles ? kCycleCounter : 0);
    case kApple:
      if (is_cycles) return pmu->general | kCycleCounter;
      if (is_instructions) return 1 << 7 | kInstructionCounter;
      return is_generic(attr) ? 0 : pmu->general;
    default:
      return pmu->general;
  }
}

// AMD has no precise counters, and hands cycles and retired operations to instruction-based sampling.
static int goes_to_ibs(const struct perf_event_attr* attr) {
  const int is_raw_twin = attr->type == PERF_TYPE_RAW && (attr->config == 0x76 || attr->config == 0xc1);
  return (attr->precise_ip == 1 || attr->precise_ip == 2) &&
         (is_event(attr, PERF_COUNT_HW_CPU_CYCLES) || is_raw_twin);
}

// Null if none takes the event.
static const struct Pmu* find_pmu(const struct Machine* machine, const struct perf_event_attr* attr,
                                  int cpu) {
  const uint32_t type = is_generic(attr) ? (uint32_t)(attr->config >> 32) : attr->type;
  if (is_generic(attr) && type != 0 && machine->refuses_typed_codes) return NULL;
  for (const struct Pmu* pmu = machine->pmus; pmu->driver != kNoDriver; ++pmu) {
    // On x86 one PMU has the raw type, and gets what names no other. ARM's are asked in turn.
    const int is_unnamed = type == 0 || type == PERF_TYPE_RAW;
    const int is_asked = is_unnamed
                             ? pmu->type == PERF_TYPE_RAW || pmu->driver == kArm || pmu->driver == kApple
                             : pmu->type == type;
    if (is_asked && covers(pmu, cpu)) return pmu->driver == kAmd && goes_to_ibs(attr) ? pmu + 1 : pmu;
  }
  return NULL;
}

// An `errno` value, or 0.
static int refusal_of(const struct Pmu* pmu, const struct perf_event_attr* attr, int cpu) {
  if (counters_for(pmu, attr) == 0) return ENOENT;
  switch (pmu->driver) {
    case kIntel:
      return attr->precise_ip && attr->sample_period == 0 ? EINVAL : 0;
    case kAmd:
      if (attr->precise_ip == 3) return EOPNOTSUPP;
      return attr->precise_ip ? ENOENT : 0;
    case kIbs:
      return attr->sample_period == 0 || has_exclusions(attr) ? EINVAL : 0;
    case kArm:
      return attr->exclude_idle ? EOPNOTSUPP : 0;
    case kApple:
      return attr->exclude_guest ? 0 : EOPNOTSUPP;
    default:
      return cpu < 0 || attr->sample_period != 0 || has_exclusions(attr) ? EINVAL : 0;
  }
}
