#pragma once

#include <string>

namespace opaline {

// Makes libpfm4 use the tables of another CPU, given by OProfile's name or number, or by libpfm4's name.
// Call it before libpfm4's first use. Throws Error if there are no such tables.
void force_cpu_type(const std::string& typed);

}  // namespace opaline
