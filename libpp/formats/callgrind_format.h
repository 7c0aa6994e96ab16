#pragma once

#include "libpp/model/report.h"
#include "libutil/output.h"

namespace opaline {

// For KCachegrind and callgrind_annotate. Costs are samples, and so are the numbers of calls.
void write_callgrind(Report& report, Output& out);

}  // namespace opaline
