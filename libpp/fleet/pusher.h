#pragma once

#include "libdb/catalog.h"
#include "libpp/fleet/fleet_batch.h"
#include "libpp/model/binaries.h"

namespace opaline {

struct PushRequest {
  std::vector<std::string> directories;  // sessions, or shell patterns for them
  std::vector<std::string> profiles;
  Origin origin;
  BinaryOptions binaries;
};

struct PushOutcome {
  size_t runs = 0;
  uint64_t slices = 0;
  uint64_t samples = 0;
  size_t failures = 0;  // sessions that could not be read
};

// Sends the slices that the fleet lacks. The server is the only record of how far each run has got.
class Pusher {
 public:
  Pusher(ClickHouse& server, PushRequest request, Notify notify);

  // One pass over the sessions. After an Error it can be called again.
  PushOutcome push();

 private:
  struct Source {
    std::vector<db::Outline> segments;  // of one run
    bool is_chosen = false;  // otherwise it is only finished if it was begun, as after `opcontrol --save`
  };

  std::vector<Source> find_sources(PushOutcome& outcome);
  void add_sources(const std::string& directory, bool is_chosen, std::vector<Source>& sources);
  void ask_for_cursors(const std::vector<Source>& sources);
  void push_run(Source& source, PushOutcome& outcome);
  std::vector<std::vector<NamedRange>> symbols_of(db::Tables& tables);
  void tell_once(const std::string& message);

  ClickHouse& server_;
  PushRequest request_;
  Notify notify_;
  db::Catalog catalog_;
  Decompressor decompressor_;
  ImageFinder finder_;
  HashMap<db::Image, ImageFiles> files_;
  HashSet<std::string> told_;
  HashMap<uint64_t, uint64_t> next_slices_;  // by run
  std::optional<FleetBatch> batch_;
};

}  // namespace opaline
