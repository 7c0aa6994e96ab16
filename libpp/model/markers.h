#pragma once

#include "libpp/model/profile.h"
#include "libutil/program.h"

namespace opaline {

// Says what the rows stand for that have no code behind them, such as [unsampled], and what to do about it.
void explain_markers(const Profile& profile, const Notify& notify);

}  // namespace opaline
