// Load over time, with the top function of each period and the stored counters.
#pragma once

#include "libpp/formats/table.h"

namespace opaline {

void write_timeline_text(Report& report, Output& out);
void write_timeline_table(Report& report, TableWriter& table);

}  // namespace opaline
