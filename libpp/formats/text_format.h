// Reports as text, in OProfile's layout.
#pragma once

#include "libpp/views/call_tree.h"
#include "libutil/output.h"

namespace opaline {

void write_summary_text(Report& report, Output& out);
void write_symbols_text(Report& report, Output& out);
void write_call_graph_text(Report& report, Output& out);
void write_tree_text(Report& report, TreeDirection direction, Output& out);

}  // namespace opaline
