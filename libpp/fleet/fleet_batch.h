#pragma once

#include <map>

#include "libdb/segment_file.h"
#include "libimage/elf/symbols.h"
#include "libpp/fleet/clickhouse.h"

namespace opaline {

// Where samples come from, as the fleet knows it.
struct Origin {
  std::string host;  // empty for the one that each run names
  std::vector<std::string> labels;
};

// The collector names generated code an address at a time, and may do so after its samples were pushed. So a
// function of this kind has the id of its address without a name, and its latest row gives the name.
inline bool is_generated_site(const db::Image& image, uint64_t size) {
  return image.kind == db::ImageKind::kAnonymous && size <= 1;
}

// Rows on their way to the fleet. Threads, functions and stacks are known by a hash of their content, and
// sent only if the server lacks them. After an Error, start again with a new batch.
class FleetBatch {
 public:
  explicit FleetBatch(ClickHouse& server) : server_(server) {}

  void add_run(const db::Run& run, const Origin& origin);
  // Those of generated code, which may be for samples that were pushed long ago, or withdraw a name.
  void add_generated_names(const db::Tables& tables);
  // The arguments must last until the next call. `symbols` are by image, sorted.
  void begin_segment(const db::Run& run, const db::Tables& tables,
                     const std::vector<std::vector<NamedRange>>& symbols);
  void add_slice(const db::BlockPlace& place, const db::Period& period, const db::Slice& slice);

  [[nodiscard]] bool is_full() const;
  // A slice's row goes last, and its samples count only once that is there.
  void send();

 private:
  class Dictionary {
   public:
    explicit Dictionary(const char* table) : table_(table) {}
    // `write` adds the row, and is called only if it is new.
    void add(uint64_t id, const auto& write) {
      if (seen_.contains(id)) return;
      seen_.insert(id);
      write(rows_);
      ids_.push_back(id);
      ends_.push_back(rows_.bytes.size());
    }
    [[nodiscard]] size_t size() const { return rows_.bytes.size(); }
    void send(ClickHouse& server);

   private:
    const char* table_;
    HashSet<uint64_t> seen_;
    RowWriter rows_;
    std::vector<uint64_t> ids_;
    std::vector<size_t> ends_;
  };

  struct GeneratedName {
    std::string name;
    RowWriter row;
  };

  void send_generated_names();
  uint64_t thread_id(const db::Thread& thread);
  uint64_t function_id(uint32_t frame);
  uint64_t stack_id(uint32_t node);

  ClickHouse& server_;
  Dictionary runs_{"runs"};
  Dictionary threads_{"threads"};
  Dictionary functions_{"functions"};
  Dictionary stacks_{"stacks"};
  std::map<uint64_t, GeneratedName> new_names_;  // by function
  HashMap<uint64_t, uint64_t> name_hashes_;      // by function: the last that was added
  std::map<uint32_t, RowWriter> samples_;        // by month
  RowWriter slices_;

  static constexpr uint64_t kNoIdYet = 0;  // never a content's id

  // Of the segment. Its ids are worked out when they are first needed.
  const db::Run* run_ = nullptr;
  const db::Tables* tables_ = nullptr;
  const std::vector<std::vector<NamedRange>>* symbols_ = nullptr;
  uint64_t kind_ = 0;
  std::vector<std::pair<uint64_t, uint64_t>> thread_ids_;  // of the application alone, and of all its names
  std::vector<uint64_t> function_ids_;
  std::vector<uint64_t> stack_ids_;
};

}  // namespace opaline
