#pragma once

#include "libpp/formats/page_data.h"

namespace opaline {

// The steps of the page's timeline.
inline constexpr int64_t kPageSteps = 160;

// One file that needs nothing else. Its data is a compressed blob, so no name can become markup.
void write_html(Report& report, const PageRequest& request, Output& out);

}  // namespace opaline
