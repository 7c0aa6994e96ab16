// Reports as text, in OProfile's layout.
#pragma once

#include "libpp/views/call_tree.h"
#include "libutil/output.h"

namespace opaline {

void write_summary_text(Report& report, Output& out);
void write_symbols_text(Report& report, Output& out);
void write_call_graph_text(Report& report, Output& out);
void write_tree_text(Report& report, TreeDirection direction, Output& out);

// The lines that describe the machine, the events and the columns.
std::vector<std::string> describe_profile(const Report& report, bool with_columns = true);
void write_preamble(const Report& report, Output& out, bool with_columns = true);

// Seven characters wide.
std::string format_percent(double value);

}  // namespace opaline
