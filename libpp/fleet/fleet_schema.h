// The fleet's tables. doc/fleet.md says what their columns mean.
#pragma once

#include "libpp/fleet/clickhouse.h"
#include "libutil/interner.h"

namespace opaline {

// Creates what is missing on this one server. With a `cluster`, the tables are distributed over its shards,
// also if they were over another's, and replicated if it has replicas.
void create_fleet_tables(ClickHouse& server, const std::string& cluster);

// Comes before reading or pushing. Throws Error if this server would see only a part of the fleet.
void open_fleet(ClickHouse& server);

// The symbols that the functions `ids` have now. That of generated code changes when a new row replaces its
// own.
HashMap<uint64_t, std::string> current_symbols(ClickHouse& server, std::span<const uint64_t> ids);

// A query for the ids of the slices that count, among those that satisfy `condition`: the widest where ranges
// nest, and one of any that were pushed twice.
std::string counted_slices(const std::string& condition);

}  // namespace opaline
