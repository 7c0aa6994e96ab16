#pragma once

#include <vector>

#include "libpp/model/report.h"

namespace opaline {

struct ImageSummary {
  uint32_t image = 0;
  Amounts amounts;
};

struct ApplicationSummary {
  uint32_t application = 0;
  Amounts amounts;
  std::vector<ImageSummary> images;
};

// The applications that reach the threshold, with their images, in the order of the report.
std::vector<ApplicationSummary> summarize(const Report& report);

}  // namespace opaline
