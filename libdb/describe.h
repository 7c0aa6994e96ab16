// Words for a run and its losses, shared by the collector's summary and the reports.
#pragma once

#include <string>
#include <vector>

#include "libdb/model.h"

namespace opaline::db {

// "cpu-clock at 997 Hz".
std::string describe_rate(const Event& event);

// A sentence for each kind of loss that occurred, with its cause and remedy.
std::vector<std::string> describe_losses(const Event& event, const Statistics& statistics,
                                         uint64_t samples_kept);

}  // namespace opaline::db
