#pragma once

#include "libpp/model/report.h"
#include "libutil/output.h"

namespace opaline {

// pprof's gzipped protocol buffer. Each event has two values: its samples, and the events that they stand
// for.
void write_pprof(Report& report, Output& out);

}  // namespace opaline
