#pragma once

#include <functional>
#include <string>

#include "libutil/program.h"

namespace opaline {

// A function that gives the path of the debug file for a build-id, or "". It looks in debuginfod's cache, and
// then asks the servers in DEBUGINFOD_URLS until they fail. Without that variable nothing leaves the machine.
std::function<std::string(const std::string& build_id)> make_debuginfod_client(const Notify& notify);

}  // namespace opaline
