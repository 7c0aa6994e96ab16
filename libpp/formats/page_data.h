#pragma once

#include <string>

#include "libpp/formats/request.h"

namespace opaline {

// What page/profile.js decodes: a line of JSON, and then columns of varints for the tree and the rows.
std::string encode_page_data(Report& report, const Request& request);

}  // namespace opaline
