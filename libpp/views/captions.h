// The words and figures that reports, annotations and the page have in common.
#pragma once

#include <string>
#include <vector>

#include "libpp/model/report.h"
#include "libutil/output.h"

namespace opaline {

// Such as "cpu:1". `axis` is what tells the columns apart.
std::string column_title(const Report& report, Grouping::Axis axis, const SampleClass& column);

// The lines that describe the machine, the events and the columns.
std::vector<std::string> describe_profile(const Report& report, bool with_columns = true);
void write_preamble(const Report& report, Output& out, bool with_columns = true);

// Seven characters wide.
std::string format_percent(double value);

}  // namespace opaline
