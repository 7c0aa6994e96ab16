#pragma once

#include <memory>
#include <string>
#include <vector>

#include "libcollect/images/code_image.h"

namespace opaline {

// A file as the kernel described it in a mapping record. All mappings of it share one.
struct MappedFile {
  std::string path;
  std::string build_id;
  uint64_t device = 0;
  uint64_t inode = 0;
  ImagePointer image;               // from the last time that it was opened
  bool is_beyond_recovery = false;  // not even a running process has yielded an ELF file for it
};

struct Mapping {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t offset = 0;
  int64_t time = 0;
  std::shared_ptr<MappedFile> file;  // null for anonymous memory
  ImagePointer image{};              // null until a sample needs it
  // Anonymous memory has taken the file's place, and has not been compared with it yet. Programs move their
  // code to huge pages that way.
  bool may_be_copy = false;
};

// A process's executable mappings. A copy shares them until either side changes.
class AddressSpace {
 public:
  // Replaces whatever it overlaps.
  void map(Mapping mapping);
  // Null if nothing is mapped there. The pointer lasts until the next `map`.
  [[nodiscard]] Mapping* find(uint64_t address) const;
  [[nodiscard]] uint64_t highest_address() const { return mappings_ ? mappings_->back().end : 0; }

 private:
  void replace(Mapping mapping);

  std::shared_ptr<std::vector<Mapping>> mappings_;  // sorted, disjoint and never empty
};

}  // namespace opaline
