#pragma once

#include "libpp/model/report.h"

namespace opaline {

// For formats that have counts of samples and no weights. Where an event's period varies, shares out its
// samples among the rows by weight. Their number stays, and each function is within one sample of its share.
// A row that gets none is removed.
void even_out_samples(Report& report);

}  // namespace opaline
