#pragma once

#include "libpp/model/report.h"
#include "libutil/output.h"

namespace opaline {

// speedscope's JSON, with a profile for each event.
void write_speedscope(Report& report, Output& out);

}  // namespace opaline
