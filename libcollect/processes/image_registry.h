#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "libcollect/processes/address_space.h"
#include "libcollect/processes/process_lookup.h"
#include "libevents/kernel/records.h"
#include "libimage/debug/finder.h"

namespace opaline {

// Opens the files behind mappings when a sample first needs them, and keeps them while they are in use.
// Use from the draining thread.
class ImageRegistry {
 public:
  // Unwind tables and rules stay within `table_budget` bytes. `lookup` must outlive this.
  ImageRegistry(SearchPlaces places, size_t table_budget, const ProcessLookup& lookup);

  // Null for anonymous memory.
  std::shared_ptr<MappedFile> file_of(const MapRecord& map);

  // Null for generated code.
  CodeImage* image_of(uint32_t pid, Mapping& mapping) {
    if (mapping.file && (!mapping.image || mapping.may_be_copy)) settle(pid, mapping);
    return mapping.image.get();
  }

  // Null if the image's file could not be read.
  UnwindTables* unwind_tables_of(CodeImage& image);

  void enforce_budget();
  // Lets go of what has not been used lately, so that files can be deleted and disks unmounted.
  void end_slice();

 private:
  struct Entry {
    std::shared_ptr<MappedFile> file;
    uint64_t last_mapped = 0;
  };

  // Gives the mapping its image or, if it holds generated code, takes its file away.
  void settle(uint32_t pid, Mapping& mapping);
  [[nodiscard]] bool is_copy_of_file(uint32_t pid, const Mapping& mapping) const;
  ImagePointer open(uint32_t pid, const Mapping& mapping);
  ImagePointer open_without_path(uint32_t pid, const Mapping& mapping, const db::Image& description);
  ImagePointer open_special(uint32_t pid, const Mapping& mapping);
  ImagePointer make_image(db::Image description, ElfFile::Pointer binary, const std::string& process_root);

  ImageFinder finder_;
  size_t table_budget_;
  const ProcessLookup& lookup_;
  uint64_t slice_number_ = 0;
  std::unordered_map<std::string, Entry> files_;
  std::vector<std::weak_ptr<CodeImage>> with_tables_;
};

}  // namespace opaline
