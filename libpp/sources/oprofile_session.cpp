#include "libpp/sources/oprofile_session.h"

#include <algorithm>
#include <cerrno>
#include <map>
#include <tuple>

#include "libdb/node_table.h"
#include "libdb/session.h"
#include "libimage/debug/finder.h"
#include "libimage/elf/kernel_symbols.h"
#include "libpp/sources/oprofile_file.h"
#include "libpp/sources/oprofile_name.h"
#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline {
namespace {

struct SampleFile {
  OprofileName name;
  OprofileFile content;
};

// An image, and what to add to a key to get an offset in it.
struct Place {
  db::Image image;
  uint64_t base = 0;
};

class SegmentBuilder {
 public:
  void add(const SampleFile& file, const Place& place, const std::optional<Place>& callee) {
    const OprofileName& name = file.name;
    if (segment_.run.id == 0) describe(file);
    segment_.run.separate_threads |= name.pid != db::kNone;
    const uint32_t thread =
        threads_.intern({name.pid, name.tid, std::string(base_name(name.application)), name.application});
    const uint32_t image = images_.intern(place.image);
    const uint32_t callee_image = callee ? images_.intern(callee->image) : 0;
    for (const auto& [key, count] : file.content.entries) {
      // The caller's half of an arc is a return address.
      uint32_t node = nodes_.intern(
          {db::kNone,
           frames_.intern({image, place.base + (callee ? std::max<uint64_t>(key >> 32, 1) - 1 : key)})});
      if (callee)
        node =
            nodes_.intern({node, frames_.intern({callee_image, callee->base + static_cast<uint32_t>(key)})});
      if (count != 0) segment_.total.counts.push_back({{thread, name.cpu, node}, {count, 0}});
    }
  }

  db::Segment finish() {
    segment_.total.tables = {images_.values(), threads_.values(), frames_.values(), nodes_.values(), {}};
    segment_.total.ends_run = true;
    return std::move(segment_);
  }

 private:
  void describe(const SampleFile& file) {
    db::Run& run = segment_.run;
    run.id = db::random_id();
    run.event = {.name = file.name.event,
                 .description = "recorded by OProfile",
                 .period = file.name.period,
                 .unit_mask = file.name.unit_mask};
    run.machine.cpu = sformat("OProfile's type {}", file.content.cpu_type);
    if (file.content.megahertz > 0 && file.content.megahertz < 1e6)
      run.machine.kilohertz = static_cast<uint64_t>(file.content.megahertz * 1000);
    run.stacks = file.name.callee ? db::StackMode::kArcs : db::StackMode::kFlat;
  }

  db::Segment segment_;
  Interner<db::Image> images_;
  Interner<db::Thread> threads_;
  Interner<db::Frame> frames_;
  db::NodeTable nodes_;
};

// The code in a .jo file has the addresses that it ran at, and its symbols have no sizes.
std::vector<NamedRange> read_jit_object(const std::string& path) {
  const auto file = ElfFile::open(path);
  const Section* const table = file ? file->section(".symtab") : nullptr;
  if (table == nullptr) return {};
  std::vector<NamedRange> functions;
  for_each_symbol(*file, *table, [&](const GElf_Sym& symbol) {
    if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx >= file->sections().size()) return;
    const Section& section = file->sections()[symbol.st_shndx];
    const uint64_t start = symbol.st_value + (symbol.st_value < section.sh_addr ? section.sh_addr : 0);
    functions.push_back(
        {start, section.sh_addr + section.sh_size - start, symbol_name(*file, *table, symbol)});
  });
  std::ranges::sort(functions, {}, &NamedRange::start);
  for (size_t i = 1; i < functions.size(); ++i)
    functions[i - 1].size = std::min(functions[i - 1].size, functions[i].start - functions[i - 1].start);
  return functions;
}

class ProfileReader {
 public:
  ProfileReader(std::string directory, const std::string& root) : directory_(std::move(directory)) {
    // This machine's own kernel is not the one that was profiled.
    if (const std::string path = real_path(root + std::string(db::kKernelImage)); path != db::kKernelImage) {
      kernel_origin_ = find_kernel_symbol(open_regular_file(path).get(), "_text");
      if (kernel_origin_ != 0) kernel_symbols_ = read_kallsyms(open_regular_file(path).get(), false);
    }
  }

  void read(const std::string& relative) {
    if (relative.ends_with(".jo") || !relative.starts_with('{')) return;
    const std::string path = directory_ + "/" + relative;
    auto name = parse_oprofile_name(relative);
    const auto bytes = name ? read_file(path, kLargestOprofileFile) : std::nullopt;
    OprofileFile content;
    content.problem =
        name ? "cannot be read: " + describe_errno(errno) : "does not have the name of a sample file";
    if (bytes) content = parse_oprofile_file(*bytes);
    if (!content.problem.empty())
      return notes.push_back(
          sformat("{} {}; its samples are missing from the report", path, content.problem));
    mtimes_[name->image.path] = content.mtime;
    files_.push_back({std::move(*name), std::move(content)});
  }

  std::vector<db::Segment> finish() {
    std::map<std::tuple<bool, std::string, uint64_t, uint64_t>, SegmentBuilder> builders;
    for (const SampleFile& file : files_) {
      const auto& [name, content] = file;
      std::optional<Place> callee;
      if (name.callee)
        callee = place_of(*name.callee, content.is_callee_kernel, mtimes_[name.callee->path],
                          content.callee_anon_start);
      builders[{callee.has_value(), name.event, name.period, name.unit_mask}].add(
          file, place_of(name.image, content.is_kernel, content.mtime, content.anon_start), callee);
    }
    read_statistics();
    std::vector<db::Segment> segments;
    for (auto& [key, builder] : builders) add_names(segments.emplace_back(builder.finish()).total.tables);
    if (!segments.empty()) segments.front().total.notes = std::exchange(notes, {});
    return segments;
  }

  std::vector<std::string> notes;

 private:
  [[nodiscard]] Place place_of(const OprofileImageName& name, bool is_kernel, uint64_t mtime,
                               uint64_t anon_start) const {
    using db::ImageKind;
    if (!name.jit_object.empty()) {
      const std::string object = "/" + name.jit_object;
      if (!open_regular_file(directory_ + object)) return {{ImageKind::kAnonymous, name.path, {}, {}}};
      return {{ImageKind::kGenerated, object, {}, {}}, anon_start};
    }
    if (name.path == db::kHiddenKernelImage) return {db::Image::marker(name.path)};
    if (!is_kernel) return {{ImageKind::kFile, name.path, identity_of_mtime(mtime), {}}};
    if (name.path == db::kKernelImage)
      return {
          {ImageKind::kKernel, name.path, identity_of_mtime(0), {{0, kernel_origin_, UINT32_MAX}}, "_text"}};
    const bool is_module = name.path.rfind('/') == 0 && !name.path.starts_with("/vmlinux");
    return {{is_module ? ImageKind::kModule : ImageKind::kKernel,
             name.path,
             identity_of_mtime(mtime),
             {},
             is_module ? "" : ".text"}};
  }

  // Those that are part of the session. The rest come from binaries.
  void add_names(db::Tables& tables) const {
    for (uint32_t image = 0; image < tables.images.size(); ++image) {
      const db::Image& description = tables.images[image];
      std::vector<NamedRange> functions;
      if (description.kind == db::ImageKind::kGenerated)
        functions = read_jit_object(directory_ + description.path);
      if (description.path == db::kKernelImage && kernel_symbols_)
        functions = kernel_symbols_->functions_from(kernel_origin_, "", tables.offsets_by_image()[image]);
      for (NamedRange& function : functions)
        tables.symbols.push_back({image, function.start, function.size, std::move(function.name)});
    }
  }

  void read_statistics() {
    const std::string statistics = directory_ + "/stats";
    for (const std::string& name : list_tree(statistics)) {
      const uint64_t count =
          parse_number<uint64_t>(read_setting(sformat("{}/{}", statistics, name))).value_or(0);
      if (name.starts_with("throttled/"))
        notes.push_back(
            sformat("the kernel throttled {} while OProfile recorded; use a larger count", base_name(name)));
      if (count != 0 && name.find("lost") != std::string::npos) {
        notes.push_back(sformat("OProfile lost {}, as its stats/{} says",
                                counted(count, name.find("bt_") != std::string::npos ? "frame" : "sample"),
                                name));
      }
    }
  }

  std::string directory_;
  uint64_t kernel_origin_ = 0;
  std::unique_ptr<KernelSymbols> kernel_symbols_;
  std::vector<SampleFile> files_;
  std::map<std::string, uint64_t> mtimes_;  // an arc file has only its caller's
};

}  // namespace

bool is_oprofile_profile(const std::string& directory) {
  return is_directory(directory + "/{root}") || is_directory(directory + "/{kern}");
}

std::vector<db::Segment> read_oprofile_profile(const std::string& directory, const std::string& root,
                                               const Notify& notify,
                                               const std::function<void(size_t, size_t)>& progress) {
  ProfileReader reader(directory, root);
  const std::vector<std::string> files = list_tree(directory);
  for (size_t i = 0; i < files.size(); ++i) {
    if (progress) progress(i, files.size());
    reader.read(files[i]);
  }
  std::vector<db::Segment> segments = reader.finish();
  std::ranges::for_each(reader.notes, notify);
  return segments;
}

}  // namespace opaline
