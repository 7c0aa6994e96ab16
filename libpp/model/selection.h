#pragma once

#include "libpp/model/profile.h"
#include "libpp/model/specification.h"

namespace opaline {

// Applies a specification to a profile that has been read.

// Whether there are no patterns, or `text` matches one.
bool allows_text(const Specification::List& patterns, const std::string& text);
// Removes the rows that are not selected. Throws an Error that says what the profile holds if none is left.
void select_rows(Profile& profile, const Specification& specification);

}  // namespace opaline
