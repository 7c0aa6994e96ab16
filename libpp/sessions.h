#pragma once

#include <string>

#include "libpp/specification.h"

namespace opaline {

// The session directory to read when none is given.
std::string default_session_directory();

// The session within an archive, where older releases of OProfile kept it at any path.
std::string session_in_archive(const std::string& archive);

// Reads and selects the samples of a specification. Losses and damage go to `notify`, and stay in the
// profile. Throws Error if no sample is left.
Profile load_profile(const std::string& session_directory, const Specification& specification,
                     const std::string& root, const Notify& notify);

}  // namespace opaline
