#pragma once

#include "libpp/model/report.h"
#include "libutil/output.h"

namespace opaline {

// A line "process;outermost;...;innermost COUNT" for each stack, sorted by name.
void write_folded(Report& report, Output& out);

}  // namespace opaline
