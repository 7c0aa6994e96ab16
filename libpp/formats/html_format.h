#pragma once

#include <span>

#include "libpp/annotate/source_annotation.h"
#include "libpp/views/changes.h"

namespace opaline {

// The steps of the page's timeline.
inline constexpr int64_t kPageSteps = 160;

struct PageRequest {
  Report* baseline = nullptr;  // for a comparison
  std::span<const Change> changes;
  std::vector<std::string> titles;  // of the baseline and the current profile
  std::vector<std::string> notices;
  std::optional<SourceOptions> sources;  // only then is any source embedded
};

// One file that needs nothing else. Its data is a compressed blob, so no name can become markup.
void write_html(Report& report, const PageRequest& request, Output& out);

}  // namespace opaline
