#include "libpp/views/summary.h"

#include <algorithm>
#include <tuple>

namespace opaline {
namespace {

// By the first column, or by name where that is the first key asked for.
void sort_summary(const ReportOptions& options, auto& entries, const auto& name_of) {
  const bool by_name = !options.sort.empty() && options.sort.front() != SortKey::kSample;
  std::ranges::sort(entries, {}, [&](const auto& entry) {
    const uint64_t largest_first = UINT64_MAX - magnitude(entry.amounts.front());
    return std::tuple(by_name ? 0 : largest_first, name_of(entry));
  });
  if (options.reverse_sort) std::ranges::reverse(entries);
}

}  // namespace

std::vector<ApplicationSummary> summarize(const Report& report) {
  std::vector<ApplicationSummary> applications;
  HashMap<uint32_t, size_t> application_places;
  HashMap<uint64_t, size_t> image_places;
  for (const Row& row : report.profile.rows) {
    const uint32_t id = report.grouping.application_of(row);
    const uint32_t image = report.profile.frame_of(row.node).image;
    const size_t place = application_places.try_emplace(id, applications.size()).first->second;
    if (place == applications.size()) applications.push_back({id, {}, {}});
    ApplicationSummary& application = applications[place];
    const size_t image_place =
        image_places.try_emplace(uint64_t{id} << 32 | image, application.images.size()).first->second;
    if (image_place == application.images.size()) application.images.push_back({image, {}});
    const uint32_t column = report.grouping.class_of(row);
    application.amounts.add(column, row.amount);
    application.images[image_place].amounts.add(column, row.amount);
  }
  std::erase_if(applications, [&](const ApplicationSummary& entry) {
    return !report.reaches_threshold(entry.amounts, report.totals);
  });
  sort_summary(report.options, applications, [&](const ApplicationSummary& entry) {
    return std::pair(report.application_name(entry.application),
                     report.grouping.application_path(entry.application));
  });
  for (ApplicationSummary& application : applications) {
    sort_summary(report.options, application.images, [&](const ImageSummary& entry) {
      return std::pair(report.image_name(entry.image), report.profile.images[entry.image].path);
    });
  }
  return applications;
}

}  // namespace opaline
