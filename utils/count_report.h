// How ocount prints counts.
#pragma once

#include <string>
#include <vector>

#include "libevents/counting/counter_set.h"

namespace opaline {

struct CountRow {
  Counter counter;
  CounterValue value;  // of several runs, their mean
  double spread = 0;   // the standard deviation between runs
};

struct CountReport {
  std::string subject;  // such as "the whole system"
  int64_t elapsed = 0;
  size_t runs = 1;
  std::optional<int64_t> time;  // by the wall clock, for an interval
  std::vector<CountRow> rows;
};

// The mean of runs that have the same rows.
CountReport average(const std::vector<CountReport>& runs);

// OProfile's two layouts, and one line of JSON.
std::string long_counts(const CountReport& report);
std::string brief_counts(const CountReport& report);
std::string json_counts(const CountReport& report);

}  // namespace opaline
