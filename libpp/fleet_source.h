// A fleet as a source of reports. The server selects and adds up, and sends only what the report needs.
#pragma once

#include "libpp/clickhouse.h"
#include "libpp/sessions.h"
#include "libpp/table.h"

namespace opaline {

struct FleetRequest {
  FleetAddress address;
  Resolution resolution;
  bool needs_stacks = false;  // otherwise each sample lies at the start of its function
  bool needs_threads = false;
  Merging merging;
};

// As `load_profile`.
Profile load_fleet_profile(const FleetRequest& request, const Specification& specification,
                           const Notify& notify);

struct HostShare {
  std::string host;
  std::string event;
  db::Amount selected;
  db::Amount whole;  // all that the host has of the event in the period
};

// The hosts with selected samples in the symbols that `options` allow, the hottest first.
std::vector<HostShare> list_hosts(const FleetAddress& address, const Specification& specification,
                                  const ReportOptions& options, const Notify& notify);
void write_hosts_text(const std::vector<HostShare>& hosts, const ReportOptions& options, Output& out);
void write_hosts_table(const std::vector<HostShare>& hosts, TableWriter& table);

}  // namespace opaline
