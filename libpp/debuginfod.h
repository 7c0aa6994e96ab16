#pragma once

#include <functional>
#include <string>

#include "libutil/program.h"

namespace opaline {

// A function that fetches the debug file for a build-id and gives its path, or "" if no server has it.
// Empty unless DEBUGINFOD_URLS is set, so that nothing leaves the machine unasked.
std::function<std::string(const std::string& build_id)> make_debuginfod_client(const Notify& notify);

}  // namespace opaline
