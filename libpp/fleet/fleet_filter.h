// A specification as conditions in SQL, so that the server selects.
#pragma once

#include "libpp/model/specification.h"

namespace opaline {

// On the table `runs`. Throws Error for a term that only a session has.
std::string run_condition(const Specification& specification);
// On the table `samples`, for all but runs and times.
std::string sample_condition(const Specification& specification);

// "(a OR b)" for an operator of " OR "; `otherwise` without parts.
std::string combine(const std::vector<std::string>& parts, const char* with, const char* otherwise);

}  // namespace opaline
