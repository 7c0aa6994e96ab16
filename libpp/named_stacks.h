// Profiles that have only names: pprof's, and folded stacks. The bytes are untrusted.
#pragma once

#include <string>
#include <vector>

#include "libdb/node_table.h"
#include "libdb/reader.h"

namespace opaline {

inline constexpr size_t kLargestNamedProfile = size_t{1} << 30;
inline constexpr size_t kDeepestNamedStack = 1 << 16;

// Each gives a segment for each event, or throws an Error that names `source`.
std::vector<db::Segment> read_folded(std::string_view text, const std::string& source);
std::vector<db::Segment> read_pprof(std::string_view bytes, const std::string& source);

// Whether the start of a file is lines of text.
bool looks_like_text(std::string_view start);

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
