#pragma once

#include "libpp/output.h"
#include "libpp/report.h"

namespace opaline {

// A line "process;outermost;...;innermost COUNT" for each stack, sorted by name.
void write_folded(Report& report, Output& out);

}  // namespace opaline
