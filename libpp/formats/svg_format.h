#pragma once

#include "libpp/model/report.h"
#include "libutil/output.h"

namespace opaline {

// A flame graph as a picture, with no script. Each box has its figures as a tooltip.
void write_svg(Report& report, Output& out);

}  // namespace opaline
