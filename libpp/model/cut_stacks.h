#pragma once

#include "libpp/model/profile.h"

namespace opaline {

// Tells which share of the stacks end early, why, and what would help; or that there are no stacks.
void explain_cut_stacks(const Profile& profile, const Notify& notify);

}  // namespace opaline
