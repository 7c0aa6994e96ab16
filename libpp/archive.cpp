#include "libpp/archive.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "libpp/oprofile_name.h"
#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline {
namespace {

namespace fs = std::filesystem;

class ArchiveList {
 public:
  explicit ArchiveList(Report& report) : report_(report), profile_(report.profile) {}

  void add_images(const Notify& notify) {
    std::set<uint32_t> images;
    for (const uint32_t frame : profile_.frames_in_use(!report_.options.exclude_dependent))
      images.insert(profile_.frames[frame].image);
    for (const uint32_t image : images) {
      const db::Image& description = profile_.images[image];
      const ImageFiles& files = report_.binaries.search(image).files;
      if (description.path == db::kKernelImage && !is_build_id(description.identity) &&
          !report_.options.binaries.root.empty()) {
        add_if_present(report_.options.binaries.root + description.path, description.path);
      } else if (!files.debug && description.kind == db::ImageKind::kFile) {
        notify(sformat("{} is left out: {}", description.path, report_.binaries.explain_lack(image, "code")));
      }
      if (files.binary && description.kind == db::ImageKind::kFile && !is_taken(description.path))
        add(files.binary->path(), description.path);
      const bool is_split = files.debug && files.debug->section(".gnu_debugaltlink") != nullptr;
      for (const auto& file : {files.binary, files.debug,
                               is_split ? report_.binaries.source_info(image).shared_file() : nullptr}) {
        if (file) add_spare(*file);
      }
    }
  }

  void add_samples() {
    std::set<std::pair<std::string_view, std::string_view>> selected;
    for (const Row& row : profile_.rows)
      selected.emplace(profile_.application_of(row), profile_.image_of(row).path);
    for (const Row& arc : profile_.arcs)
      selected.emplace(profile_.application_of(arc),
                       profile_.images[profile_.frame_of(profile_.nodes[arc.node].parent).image].path);
    for (const std::string& directory : profile_.directories) {
      for (const std::string& file : list_tree(directory)) {
        const auto name = parse_oprofile_name(file);
        const bool is_in_jit_object =
            name && !name->image.jit_object.empty() && !report_.options.exclude_dependent;
        if (name && !is_in_jit_object && !selected.contains({name->application, name->image.path})) continue;
        add(sformat("{}/{}", directory, file),
            sformat("{}/samples/{}/{}", kArchiveSession, base_name(real_path(directory)), file));
      }
    }
    for (const char* const name : {"abi", "samples/operf.log", "samples/oprofiled.log"}) {
      add_if_present(sformat("{}/../../{}", profile_.directories.front(), name),
                     sformat("{}/{}", kArchiveSession, name));
    }
  }

  std::vector<ArchiveEntry> take() { return std::move(entries_); }

 private:
  [[nodiscard]] bool is_taken(const std::string& place) const { return places_.contains(place); }

  void add(const std::string& source, const std::string& place) {
    // A session's paths must not lead out of the archive.
    if (places_.insert(place).second)
      entries_.push_back({real_path(source), fs::path("/" + place).lexically_normal().string()});
    sources_.insert(real_path(source));
  }

  void add_if_present(const std::string& source, const std::string& place) {
    if (open_regular_file(source)) add(source, place);
  }

  // Debug files, modules, and a second build at one path. A report finds them there by their identity.
  void add_spare(const ElfFile& file) {
    if (sources_.contains(real_path(file.path()))) return;
    const std::string& id = file.identity();
    if (is_build_id(id) && !file.has_code())
      return add(file.path(), sformat("/usr/lib/debug/{}.debug", build_id_path(id)));
    add(file.path(), sformat("{}/{}/{}", kArchiveSpares, entries_.size(), base_name(file.path())));
  }

  Report& report_;
  const Profile& profile_;
  std::vector<ArchiveEntry> entries_;
  std::set<std::string> places_;
  std::set<std::string> sources_;
};

}  // namespace

std::vector<ArchiveEntry> list_archive(Report& report, const Notify& notify) {
  ArchiveList list(report);
  list.add_images(notify);
  list.add_samples();
  return list.take();
}

void write_archive(const std::vector<ArchiveEntry>& entries, const std::string& directory) {
  if (real_path(directory) == "/" || is_directory(directory + std::string(kArchiveSession))) {
    throw Error("cannot archive into " + directory, "it is the root directory, or holds a session already",
                "choose a new directory");
  }
  for (const auto& [source, place] : entries) {
    const std::string target = directory + place;
    make_directories(std::string(directory_name(target)));
    std::error_code error;
    fs::copy_file(source, target, fs::copy_options::overwrite_existing, error);
    // A copy is data: it must not run with the rights of whoever archived it.
    if (!error)
      fs::permissions(target, fs::perms::set_uid | fs::perms::set_gid, fs::perm_options::remove, error);
    // OProfile's sessions know their binaries by this time.
    if (!error) fs::last_write_time(target, fs::last_write_time(source), error);
    if (error) throw file_error(sformat("cannot copy {} to {}", source, target), error.value());
  }
}

}  // namespace opaline
