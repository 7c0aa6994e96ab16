#pragma once

#include "libpp/formats/html_format.h"

namespace opaline {

// What page/profile.js decodes: a line of JSON, and then columns of varints for the tree and the rows.
std::string encode_page_data(Report& report, const PageRequest& request);

}  // namespace opaline
