#pragma once

#include <span>

#include "libpp/annotate/source_annotation.h"
#include "libpp/views/changes.h"

namespace opaline {

struct PageRequest {
  Report* baseline = nullptr;  // for a comparison
  std::span<const Change> changes;
  std::vector<std::string> titles;  // of the baseline and the current profile
  std::vector<std::string> notices;
  std::optional<SourceOptions> sources;  // only then is any source embedded
};

// What page/profile.js decodes: a line of JSON, and then columns of varints for the tree and the rows.
std::string encode_page_data(Report& report, const PageRequest& request);

}  // namespace opaline
