#pragma once

#include <optional>
#include <string>

#include "libpp/model/report.h"

namespace opaline {

// A warning, if the file at `source` is not, or may not be, what the code at `place` was compiled from.
// The compiler's digest decides, and lacking one, the dates of the source and the binary.
std::optional<std::string> explain_edit(Report& report, const db::Frame& place, const std::string& source);

}  // namespace opaline
