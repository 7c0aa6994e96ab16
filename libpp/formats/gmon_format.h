#pragma once

#include "libpp/model/report.h"
#include "libutil/output.h"

namespace opaline {

// gprof's input for the one binary of a report, in that binary's word size and byte order.
void write_gmon(Report& report, Output& out, const Notify& notify);

}  // namespace opaline
