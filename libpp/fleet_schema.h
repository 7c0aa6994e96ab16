// The fleet's tables. doc/fleet.md says what their columns mean.
#pragma once

#include "libpp/clickhouse.h"

namespace opaline {

// Creates what is missing on this one server. With a `cluster`, the tables are distributed over its shards.
void create_fleet_tables(ClickHouse& server, const std::string& cluster);

// A query for the ids of the slices that count, among those that satisfy `condition`: the widest where ranges
// nest, and one of any that were pushed twice.
std::string counted_slices(const std::string& condition);

}  // namespace opaline
