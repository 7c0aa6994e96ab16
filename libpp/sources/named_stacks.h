// Profiles that have only names: pprof's, folded stacks and the text of `perf script`. The bytes are
// untrusted.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "libdb/node_table.h"
#include "libdb/reader.h"
#include "libimage/debug/finder.h"

namespace opaline {

inline constexpr size_t kLargestNamedProfile = size_t{1} << 30;
inline constexpr size_t kDeepestNamedStack = 1 << 16;
inline constexpr uint64_t kLargestNamedTotal = uint64_t{1} << 62;

struct FoldedStacks {
  db::Segment last;
  std::optional<db::Segment> before{};  // from the first count, where each line has two
};
enum class CpuNumbers : uint8_t { kDrop, kKeep };

// These throw an Error that names `source`. Each event is a segment.
FoldedStacks read_folded(std::string_view text, const std::string& source);
std::vector<db::Segment> read_pprof(std::string_view bytes, const std::string& source);
std::vector<db::Segment> read_perf_script(std::string_view text, const std::string& source, CpuNumbers cpus);

bool looks_like_perf_script(std::string_view text);

// A whole run. If `event` has no period and all the samples weigh the same, that becomes its period.
db::Segment imported_segment(const std::string& source, db::Event event, db::Tables tables,
                             std::vector<db::Count> counts);

// Adds the functions that the frames lie in, for each image whose file is found.
void add_names_from_files(db::Tables& tables, ImageFinder& finder);

// Gives each name an offset of its own in an image.
class NamedTables {
 public:
  explicit NamedTables(std::string source) : source_(std::move(source)) {}

  uint32_t image(const std::string& path) {
    return images_.intern({db::ImageKind::kNamesOnly, path, {}, {}});
  }
  // An empty name is code without one.
  uint32_t frame(uint32_t image, std::string_view name);
  uint32_t node(uint32_t parent, uint32_t frame);
  uint32_t thread(const db::Thread& thread) { return threads_.intern(thread); }

  [[nodiscard]] db::Segment segment(const db::Event& event, std::vector<db::Count> counts) const;

 private:
  std::string source_;
  Interner<db::Image> images_;
  Interner<db::Thread> threads_;
  Interner<std::string> names_;
  Interner<db::Frame> frames_;
  db::NodeTable nodes_;
};

}  // namespace opaline
