#pragma once

#include <functional>
#include <string>
#include <vector>

#include "libdb/reader.h"

namespace opaline {

bool is_oprofile_profile(const std::string& directory);

// Reads one of OProfile's profiles as a segment for each event, and one more for an event's arcs.
// Kernel names come from `root`/proc/kallsyms, if `root` is a copy that has one. Bad files are named in the
// notes, or through `notify` if no file is good. `progress` is told the files read and their number.
std::vector<db::Segment> read_oprofile_profile(const std::string& directory, const std::string& root,
                                               const Notify& notify,
                                               const std::function<void(size_t, size_t)>& progress = {});

}  // namespace opaline
