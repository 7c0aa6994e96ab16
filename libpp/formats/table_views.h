// Each view as a table. A row holds one class, so any mix of events, threads and CPUs fits.
#pragma once

#include "libpp/formats/table.h"
#include "libpp/views/call_tree.h"

namespace opaline {

void write_summary_table(Report& report, TableWriter& table);
void write_symbols_table(Report& report, TableWriter& table);
void write_call_graph_table(Report& report, TableWriter& table);
void write_tree_table(Report& report, TreeDirection direction, TableWriter& table);

}  // namespace opaline
