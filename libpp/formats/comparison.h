// The comparison `{ A } { B }` as a list.
#pragma once

#include "libpp/formats/table.h"
#include "libpp/views/changes.h"

namespace opaline {

void write_comparison_text(Report& baseline, Report& current, std::vector<Change> changes, Output& out);
void write_comparison_table(Report& baseline, Report& current, std::vector<Change> changes,
                            TableWriter& table);

}  // namespace opaline
