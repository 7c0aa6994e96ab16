#include "libevents/naming/event_names.h"

#include <perfmon/pfmlib.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "libevents/naming/pmu.h"
#include "libutil/text.h"

namespace opaline {
namespace {

std::vector<pfm_pmu_info_t> pfm_pmus() {
  std::vector<pfm_pmu_info_t> pmus;
  for (int pmu = PFM_PMU_NONE; pmu < PFM_PMU_MAX && pfm_initialize() == PFM_SUCCESS; ++pmu) {
    pfm_pmu_info_t info{};
    info.size = sizeof(info);
    if (pfm_get_pmu_info(static_cast<pfm_pmu_t>(pmu), &info) == PFM_SUCCESS) pmus.push_back(info);
  }
  return pmus;
}

void add_pfm_events(const pfm_pmu_info_t& pmu, std::vector<NamedEvent>& events) {
  const bool is_generic = pmu.type == PFM_PMU_TYPE_OS_GENERIC;
  const bool is_own = cpu_model().first == pmu.name;
  for (int index = pmu.first_event; index != -1; index = pfm_get_event_next(index)) {
    pfm_event_info_t info{};
    info.size = sizeof(info);
    if (pfm_get_event_info(index, PFM_OS_NONE, &info) != PFM_SUCCESS) continue;
    // libpfm4 also has the kernel's generic events. Only those of the caches are not in our own list.
    if (is_generic &&
        (info.equiv == nullptr || std::string_view(info.equiv).find(':') == std::string_view::npos))
      continue;
    const std::string name = is_generic ? to_lower(info.name)
                             : is_own   ? info.name
                                        : sformat("{}::{}", pmu.name, info.name);
    events.push_back({name, is_generic ? "generic" : pmu.name, info.desc, info.code});
    for (int i = 0; i < info.nattrs && !is_generic; ++i) {
      pfm_event_attr_info_t mask{};
      mask.size = sizeof(mask);
      if (pfm_get_event_attr_info(index, i, PFM_OS_NONE, &mask) == PFM_SUCCESS && mask.type == PFM_ATTR_UMASK)
        events.back().unit_masks.push_back({mask.name, mask.code, mask.desc, mask.is_dfl != 0});
    }
  }
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0];
    ++row[0];
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t above = row[j];
      row[j] = std::min({above + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
      diagonal = above;
    }
  }
  return row.back();
}

}  // namespace

std::vector<NamedEvent> list_event_names() {
  std::vector<NamedEvent> events;
  events.reserve(kGenericEvents.size());
  for (const GenericEvent& event : kGenericEvents)
    events.push_back({std::string(event.name), "generic", std::string(event.description), event.config});
  events.push_back({std::string(kOffCpuEvent), "generic", std::string(kOffCpuDescription)});
  events.push_back({std::string(kWallEvent), "generic", std::string(kWallDescription)});
  for (const pfm_pmu_info_t& pmu : pfm_pmus()) {
    if (pmu.is_present != 0) add_pfm_events(pmu, events);
  }
  for (const Pmu& pmu : list_pmus()) {
    for (const std::string& name : pmu.event_names())
      events.push_back({sformat("{}/{}/", pmu.name, name), pmu.name, pmu.terms_of(name)});
  }
  for (std::string& name : Tracepoints().names())
    events.push_back({std::move(name), "tracepoint", "a tracepoint of the kernel"});
  return events;
}

std::pair<std::string, std::string> cpu_model() {
  std::pair<std::string, std::string> model;
  for (const pfm_pmu_info_t& pmu : pfm_pmus()) {
    const bool is_better = model.first.empty() || model.first == "ix86arch";
    if (pmu.is_present != 0 && pmu.type == PFM_PMU_TYPE_CORE && is_better) model = {pmu.name, pmu.desc};
  }
  return model;
}

std::vector<std::string> list_cpu_models() {
  std::vector<std::string> names;
  for (const pfm_pmu_info_t& pmu : pfm_pmus()) {
    if (pmu.type == PFM_PMU_TYPE_CORE) names.emplace_back(pmu.name);
  }
  return names;
}

std::string suggest_names(std::string_view typed, std::span<const std::string> names) {
  constexpr size_t kMostSuggested = 4;
  constexpr size_t kLongestCompared = 100;
  const std::string wanted = to_lower(typed.substr(0, kLongestCompared));
  std::vector<std::pair<size_t, std::string>> near;
  for (const std::string& name : names) {
    const std::string lower = to_lower(name);
    const size_t limit = wanted.size() / 3 + 1;
    const size_t distance = edit_distance(wanted, lower);
    if (distance <= limit || (wanted.size() > 3 && lower.find(wanted) != std::string::npos))
      near.emplace_back(distance, name);
  }
  std::ranges::sort(near);
  std::vector<std::string> best;
  for (size_t i = 0; i < std::min(near.size(), kMostSuggested); ++i) best.push_back(near[i].second);
  return best.empty() ? "'ophelp' lists the names" : sformat("did you mean {}?", join(best, " or "));
}

}  // namespace opaline
