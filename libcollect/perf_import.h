#pragma once

#include <functional>
#include <string>

#include "libdb/storage.h"
#include "libimage/debug/finder.h"
#include "libutil/program.h"

namespace opaline {

struct PerfImport {
  int fd = -1;
  std::string name;
  SearchPlaces places;
  bool separate_cpus = false;
  Notify notify;
  std::function<void(uint64_t bytes_read)> progress;
};

// Sends a perf.data file through the collector's pipeline into `storage`, and returns the number of samples.
uint64_t import_perf_data(const PerfImport& import, db::Storage& storage);

}  // namespace opaline
