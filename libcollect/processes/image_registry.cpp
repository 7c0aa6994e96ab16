#include "libcollect/processes/image_registry.h"

#include <sys/auxv.h>

#include <algorithm>

#include "libcollect/processes/deleted_files.h"
#include "libutil/text.h"

namespace opaline {
namespace {

constexpr std::string_view kVdso = "[vdso]";
constexpr uint64_t kIdleSlices = 3;

bool is_32_bit_address(uint64_t address) { return address >> 32 == 0; }

bool fits(const ElfFile& binary, const Mapping& mapping, const FileRoute& route) {
  const std::string& build_id = mapping.file->build_id;
  // The kernel gives at most 20 bytes of a build-id.
  return build_id.empty() ? is_file_of(binary.fd(), mapping, route) : binary.identity().starts_with(build_id);
}

}  // namespace

ImageRegistry::ImageRegistry(SearchPlaces places, size_t table_budget, const ProcessLookup& lookup)
    : finder_(std::move(places)), table_budget_(table_budget), lookup_(lookup) {}

std::shared_ptr<MappedFile> ImageRegistry::file_of(const MapRecord& map) {
  std::string_view path = map.path;
  if (path.ends_with(kDeleted)) path.remove_suffix(kDeleted.size());
  if (is_anonymous(path)) return nullptr;

  // 32-bit programs have a vDSO of their own.
  std::string key =
      sformat("{} {} {} ", map.device, map.inode, path == kVdso && is_32_bit_address(map.start));
  Entry& entry = files_[key.append(map.build_id).append(path)];
  if (!entry.file)
    entry.file = std::make_shared<MappedFile>(
        MappedFile{std::string(path), to_hex(map.build_id), map.device, map.inode, {}});
  entry.last_mapped = slice_number_;
  return entry.file;
}

ImagePointer ImageRegistry::make_image(db::Image description, ElfFile::Pointer binary,
                                       const std::string& process_root) {
  if (!binary) return std::make_shared<CodeImage>(std::move(description));
  description.identity = binary->identity();
  description.names_hash = binary->names_hash();
  description.segments = binary->code_segments();
  ImageFiles files = finder_.find(description, std::move(binary), process_root).files;
  return std::make_shared<CodeImage>(std::move(description), std::move(files));
}

ImagePointer ImageRegistry::open_special(uint32_t pid, const Mapping& mapping) {
  const std::string& name = mapping.file->path;
  if (name != kVdso) return make_image({db::ImageKind::kAnonymous, name, {}, {}}, nullptr, {});
  // This process's copy is the same, and cannot have gone.
  const uint64_t own = getauxval(AT_SYSINFO_EHDR);
  const bool is_same = own != 0 && is_32_bit_address(own) == is_32_bit_address(mapping.start);
  const auto size = static_cast<size_t>(std::min<uint64_t>(mapping.end - mapping.start, 1 << 20));
  ElfFile::Pointer copy = ElfFile::from_bytes(
      is_same ? read_own_memory(own, size) : lookup_.read_memory(pid, mapping.start, size), name);
  if (copy && !lookup_.is_this_boot() && copy->identity() != mapping.file->build_id) copy = nullptr;
  return make_image({db::ImageKind::kVdso, name, mapping.file->build_id, {}}, std::move(copy), {});
}

void ImageRegistry::settle(uint32_t pid, Mapping& mapping) {
  if (!mapping.image) mapping.image = open(pid, mapping);
  // Some JIT compilers map shared memory twice, to write it here and run it there.
  const bool is_shared_memory = !mapping.image->files.binary && mapping.file->path.starts_with("/memfd:");
  if (is_shared_memory || (mapping.may_be_copy && !is_copy_of_file(pid, mapping))) {
    mapping.file = nullptr;
    mapping.image = nullptr;
  }
  mapping.may_be_copy = false;
}

// No record tells of unmapping, so a JIT compiler may just have reused the address of a library.
bool ImageRegistry::is_copy_of_file(uint32_t pid, const Mapping& mapping) const {
  const ElfFile* const binary = mapping.image->files.binary.get();
  const std::string start = binary == nullptr ? "" : binary->read(mapping.offset, page_size());
  return !start.empty() && lookup_.read_memory(pid, mapping.start, start.size()) == start;
}

ImagePointer ImageRegistry::open(uint32_t pid, const Mapping& mapping) {
  MappedFile& file = *mapping.file;
  const ElfFile* const known = file.image ? file.image->files.binary.get() : nullptr;
  if (!file.path.starts_with('/')) {
    if (known == nullptr) file.image = open_special(pid, mapping);
    return file.image;
  }

  // Without an inode or a build-id to compare, another file may have taken the path since.
  const bool is_usable = known != nullptr && known->is_unchanged();
  const bool may_be_known =
      is_usable && (file.inode != 0 || !file.build_id.empty()) && fits(*known, mapping, {{}, false});

  const db::Image description{db::ImageKind::kFile, file.path, file.build_id, {}};
  for (const FileRoute& route : lookup_.routes_to(pid, mapping)) {
    UniqueFd fd = open_regular_file(route.path);
    if (!fd) continue;
    if (may_be_known && (known->is_same_inode(fd.get()) || !is_file_of(fd.get(), mapping, route)))
      return file.image;
    ElfFile::Pointer binary = ElfFile::adopt(std::move(fd), file.path);
    if (!binary || !fits(*binary, mapping, route)) continue;
    const bool is_known =
        is_usable && known->identity() == binary->identity() && known->names_hash() == binary->names_hash();
    if (!is_known) file.image = make_image(description, std::move(binary), lookup_.root_of(pid));
    return file.image;
  }
  return may_be_known ? file.image : open_without_path(pid, mapping, description);
}

// Only root can follow /proc/PID/map_files to a file that has no name.
ImagePointer ImageRegistry::open_without_path(uint32_t pid, const Mapping& mapping,
                                              const db::Image& description) {
  MappedFile& file = *mapping.file;
  // A twin under --root or --image-path does as well.
  ElfFile::Pointer binary = finder_.find(description).files.binary;
  if (!binary && !file.is_beyond_recovery && !lookup_.read_memory(pid, mapping.start, 1).empty()) {
    binary = recover_deleted_file(pid, mapping, table_budget_);
    file.is_beyond_recovery = !binary && file.build_id.empty();
    if (binary && !binary->identity().starts_with(file.build_id)) binary = nullptr;
  }
  if (!binary) return make_image(description, nullptr, {});
  file.image = make_image(description, std::move(binary), {});
  return file.image;
}

UnwindTables* ImageRegistry::unwind_tables_of(CodeImage& image) {
  if (!image.unwind_tables && image.files.binary) {
    // The rest is for the rules that are yet to come, which would otherwise evict a table at once.
    image.unwind_tables = std::make_unique<UnwindTables>(image.files, table_budget_ / 4 * 3);
    with_tables_.push_back(image.weak_from_this());
  }
  image.last_unwound = slice_number_;
  return image.unwind_tables.get();
}

void ImageRegistry::enforce_budget() {
  std::erase_if(with_tables_, [](const auto& weak) {
    const ImagePointer image = weak.lock();
    return !image || !image->unwind_tables;
  });
  std::vector<ImagePointer> images;
  size_t memory = 0;
  for (const auto& weak : with_tables_) {
    if (ImagePointer image = weak.lock()) {
      if (image->last_unwound + kIdleSlices < slice_number_) image->unwind_tables->unload();
      memory += image->unwind_tables->memory();
      images.push_back(std::move(image));
    }
  }
  if (memory <= table_budget_) return;
  std::ranges::sort(images, {}, &CodeImage::last_unwound);
  // Tables go first, since the rules taken from them answer most questions.
  for (const ImagePointer& image : images) {
    memory -= image->unwind_tables->memory();
    image->unwind_tables->unload();
    memory += image->unwind_tables->memory();
    if (memory <= table_budget_) return;
  }
  for (const ImagePointer& image : images) {
    memory -= image->unwind_tables->memory();
    image->unwind_tables.reset();
    if (memory <= table_budget_) return;
  }
}

void ImageRegistry::end_slice() {
  ++slice_number_;
  for (auto& [key, entry] : files_) {
    if (entry.file.use_count() > 1) entry.last_mapped = slice_number_;
  }
  std::erase_if(files_,
                [&](const auto& item) { return item.second.last_mapped + kIdleSlices < slice_number_; });
}

}  // namespace opaline
