#include "libpp/fleet_schema.h"

#include "libutil/text.h"

namespace opaline {
namespace {

struct Table {
  const char* name;
  const char* columns;
  const char* engine;
  const char* shard;
};

// Rows of the first four are known by their content, so that a second copy does no harm.
constexpr std::array kTables = {
    Table{"runs",
          "id UInt64, run UInt64, kind UInt64, host String, labels Array(String), event String, period "
          "UInt64, unit_mask UInt64, core_type String, description String",
          "ReplacingMergeTree() ORDER BY id", "id"},
    Table{"threads", "id UInt64, application String, process String, name String, cgroup String",
          "ReplacingMergeTree() ORDER BY id", "id"},
    Table{"functions",
          "id UInt64, symbol String, start UInt64, size UInt64, image String, image_kind UInt8, identity "
          "String, origin String, names_hash UInt32, segments Array(UInt64)",
          "ReplacingMergeTree() ORDER BY id", "id"},
    Table{"stacks", "id UInt64, functions Array(UInt64), offsets Array(UInt64)",
          "ReplacingMergeTree() ORDER BY id SETTINGS index_granularity = 1024", "id"},
    Table{"samples",
          "time DateTime, run UInt64, slice UInt64, kind UInt64, application UInt64, thread UInt64, pid "
          "UInt32, tid UInt32, cpu UInt32, function UInt64, stack UInt64, samples UInt64, weight UInt64",
          "MergeTree() PARTITION BY toDate(time) ORDER BY (run, time)", "run"},
    // One partition, so that an insert is all or nothing.
    Table{
        "slices",
        "id UInt64, run UInt64, first_slice UInt64, last_slice UInt64, begin_ns Int64, end_ns Int64, samples "
        "UInt64, ends_run UInt8, "
        "statistics Array(UInt64), notes Array(String), counter_names Array(String), counters Array(UInt64)",
        "MergeTree() ORDER BY (run, first_slice)", "run"},
};

}  // namespace

// Ranges of a run nest like brackets. Sorted by position, with ends before starts and wider starts first, the
// outermost are those that open at depth 1.
std::string counted_slices(const std::string& condition) {
  return sformat(
      "SELECT chosen FROM (SELECT "
      "arrayConcat(groupArray(bitShiftLeft(first_slice, 33) + toUInt64(8589934591 - (last_slice - "
      "first_slice))), "
      "groupArray(bitShiftLeft(last_slice + 1, 33))) AS places, "
      "arraySort((one, place) -> place, arrayConcat(groupArray(id), groupArray(bitAnd(id, 0))), places) AS "
      "marks, "
      "arrayCumSum(arrayMap(one -> if(one = 0, -1, 1), marks)) AS depths FROM slices WHERE {} GROUP BY run) "
      "ARRAY JOIN marks AS chosen, depths AS depth WHERE chosen != 0 AND depth = 1",
      condition);
}

void create_fleet_tables(ClickHouse& server, const std::string& cluster) {
  const std::string& database = server.database();
  server.execute(sformat("CREATE DATABASE IF NOT EXISTS `{}`", database));
  for (const Table& table : kTables) {
    const auto create = [&](std::string_view suffix, const std::string& engine) {
      server.execute(sformat("CREATE TABLE IF NOT EXISTS `{}`.{}{} ({}) ENGINE = {}", database, table.name,
                             suffix, table.columns, engine));
    };
    create(cluster.empty() ? "" : "_local", table.engine);
    if (!cluster.empty())
      create("", sformat("Distributed('{}', '{}', '{}_local', {})", sql_name("cluster", cluster), database,
                         table.name, table.shard));
  }
}

}  // namespace opaline
