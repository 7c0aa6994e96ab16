// The comparison `{ A } { B }`. Functions are matched by name, so it works across a rebuild.
#pragma once

#include "libpp/output.h"
#include "libpp/symbol_list.h"
#include "libpp/table.h"

namespace opaline {

void write_comparison_text(Report& baseline, Report& current, Output& out);
void write_comparison_table(Report& baseline, Report& current, TableWriter& table);

}  // namespace opaline
