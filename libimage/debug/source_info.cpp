#include "libimage/debug/source_info.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>

#include <algorithm>

#include "libimage/debug/line_header.h"
#include "libimage/debug/root.h"
#include "libutil/interner.h"
#include "libutil/text.h"

namespace opaline {
namespace {

void for_each_range(Dwarf_Die* die, const auto& visit) {
  Dwarf_Addr base = 0;
  Dwarf_Addr start = 0;
  Dwarf_Addr end = 0;
  for (ptrdiff_t at = 0;;) {
    at = dwarf_ranges(die, at, &base, &start, &end);
    if (at <= 0) return;
    visit(start, end);
  }
}

const char* text_of(Dwarf_Die* die, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

std::string absolute_source(Dwarf_Die* unit, const char* file) {
  if (file == nullptr) return {};
  const char* const directory = text_of(unit, DW_AT_comp_dir);
  if (file[0] == '/' || directory == nullptr || std::string_view(file).starts_with(sformat("{}/", directory)))
    return file;
  return sformat("{}/{}", directory, file);
}

const char* split_file_name(Dwarf_Die& unit) {
  // Not `text_of`, which would make libdw look for the file.
  Dwarf_Attribute attribute;
  for (const unsigned name : {DW_AT_dwo_name, DW_AT_GNU_dwo_name}) {
    if (dwarf_attr(&unit, name, &attribute) != nullptr) return dwarf_formstring(&attribute);
  }
  return nullptr;
}

// A relative name of the same length, so that it can be written over the absolute one.
std::string name_beside(std::string name) {
  if (name.starts_with('/')) name.front() = '_';
  return name;
}

// libdw decompresses every debug section that it is shown.
void hide_unused_sections(const ElfFile& file, Elf* elf) {
  for (size_t i = 0; i < file.sections().size(); ++i) {
    const std::string& name = file.sections()[i].name;
    if (!name.starts_with(".debug_loc") && !name.starts_with(".debug_mac") &&
        !name.starts_with(".debug_pub") && name != ".debug_frame")
      continue;
    GElf_Shdr header = file.sections()[i];
    header.sh_type = SHT_NOBITS;
    gelf_update_shdr(elf_getscn(elf, i), &header);
  }
}

// Finds the inlined calls at many addresses in one walk over a unit.
class InlineWalk {
 public:
  struct Wanted {
    uint64_t address;
    std::vector<InlinedCall>* calls;
  };

  InlineWalk(Dwarf_Die unit, std::span<const Wanted> wanted) : unit_(unit), wanted_(wanted) {}

  void run() {
    // With split DWARF, the entries are in a .dwo file.
    Dwarf_Die split{};
    uint8_t type = 0;
    dwarf_cu_info(unit_.cu, nullptr, &type, nullptr, &split, nullptr, nullptr, nullptr);
    walk_children(type == DW_UT_skeleton && split.addr != nullptr ? split : unit_, 0);
  }

 private:
  void walk_children(Dwarf_Die parent, int depth) {
    constexpr int kDeepest = 256;
    Dwarf_Die child;
    if (depth > kDeepest || dwarf_child(&parent, &child) != 0) return;
    do {
      if (should_enter(child)) walk_children(child, depth + 1);
    } while (dwarf_siblingof(&child, &child) == 0);
  }

  bool should_enter(Dwarf_Die& die) {
    switch (dwarf_tag(&die)) {
      case DW_TAG_inlined_subroutine:
        return note_call(die);
      case DW_TAG_subprogram:
        // A lambda's code is described inside the function that defines it, wherever that code lies.
        return dwarf_hasattr(&die, DW_AT_declaration) == 0;
      case DW_TAG_lexical_block:
      case DW_TAG_namespace:
      case DW_TAG_module:
      case DW_TAG_class_type:
      case DW_TAG_structure_type:
      case DW_TAG_union_type:
        return true;
      default:
        return false;
    }
  }

  bool note_call(Dwarf_Die& die) {
    std::optional<InlinedCall> call;
    for_each_range(&die, [&](uint64_t start, uint64_t end) {
      auto at = std::ranges::lower_bound(wanted_, start, {}, &Wanted::address);
      // The linker leaves discarded copies of a function at address 0.
      for (; start != 0 && at != wanted_.end() && at->address < end; ++at) {
        if (!call) call = describe(die);
        at->calls->push_back(*call);
      }
    });
    return call.has_value();
  }

  InlinedCall describe(Dwarf_Die& die) {
    const char* name = nullptr;
    for (const unsigned attribute : {DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name}) {
      if (name == nullptr) name = text_of(&die, attribute);
    }
    int line = 0;
    dwarf_decl_line(&die, &line);
    // libdw 0.188 fails an assertion when asked for the file of an entry in a .dwo file.
    const char* const file = die.cu == unit_.cu ? dwarf_decl_file(&die) : nullptr;
    return {name == nullptr ? "" : name, {absolute_source(&unit_, file), static_cast<uint32_t>(line)}};
  }

  Dwarf_Die unit_;
  std::span<const Wanted> wanted_;
};

}  // namespace

SourceInfo::SourceInfo(const ImageFiles& files, std::span<const std::string> roots) : files_(files) {
  if (!files.debug) return;
  if (files.binary) go_table_ = GoTable::open(*files.binary);
  if (files.debug->header().e_type == ET_REL) {
    open_module();
  } else {
    // Mapped, since reading hundreds of megabytes would take longer than the whole report.
    elf_ = files.debug->new_handle(ELF_C_READ_MMAP_PRIVATE);
    hide_unused_sections(*files.debug, elf_.get());
    owned_dwarf_.reset(elf_ ? dwarf_begin_elf(elf_.get(), DWARF_C_READ, nullptr) : nullptr);
    dwarf_ = owned_dwarf_.get();
  }
  if (dwarf_ == nullptr) return;
  attach_shared_dwarf(roots);
  index_units();
}

// A module's DWARF needs relocating, which libdwfl does.
void SourceInfo::open_module() {
  static const Dwfl_Callbacks callbacks = {nullptr, [](auto...) { return -1; }, dwfl_offline_section_address,
                                           nullptr};
  relocator_.reset(dwfl_begin(&callbacks));
  const char* const path = files_.debug->path().c_str();
  Dwfl_Module* const module = dwfl_report_offline(relocator_.get(), path, path, -1);
  dwfl_report_end(relocator_.get(), nullptr, nullptr);
  Dwarf_Addr bias = 0;
  dwarf_ = module == nullptr ? nullptr : dwfl_module_getdwarf(module, &bias);
  const auto& sections = files_.debug->sections();
  for (size_t i = 0; dwarf_ != nullptr && i < sections.size(); ++i) {
    GElf_Shdr placed;
    if (sections[i].is_code() && gelf_getshdr(elf_getscn(dwarf_getelf(dwarf_), i), &placed) != nullptr) {
      relocated_.push_back({sections[i].sh_addr, placed.sh_addr, placed.sh_size});
    }
  }
}

void SourceInfo::attach_shared_dwarf(std::span<const std::string> roots) {
  const char* name = nullptr;
  const void* id_bytes = nullptr;
  const ssize_t id_size = dwelf_dwarf_gnu_debugaltlink(dwarf_, &name, &id_bytes);
  if (id_size <= 1) return;
  const std::string id = to_hex({static_cast<const char*>(id_bytes), static_cast<size_t>(id_size)});
  const std::string beside = debug_directory();
  std::vector<std::string> candidates = {sformat("{}/{}", beside, name),
                                         sformat("{}/{}", beside, base_name(name))};
  for (const std::string& root : roots) {
    for (const std::string& path : {std::string(name), sformat("/usr/lib/debug/{}.debug", build_id_path(id))})
      candidates.push_back(resolve_in_root(root, path).value_or(root + path));
  }
  for (const std::string& path : candidates) {
    shared_file_ = ElfFile::open(path);
    if (!shared_file_ || shared_file_->identity() != id) continue;
    shared_elf_ = shared_file_->new_handle(ELF_C_READ_MMAP);
    shared_dwarf_.reset(dwarf_begin_elf(shared_elf_.get(), DWARF_C_READ, nullptr));
    if (shared_dwarf_) return dwarf_setalt(dwarf_, shared_dwarf_.get());
    break;
  }
  // libdw would open whatever is at the path, and take names from another build.
  dwarf_ = nullptr;
}

std::string SourceInfo::debug_directory() const {
  return std::string(directory_name(real_path(files_.debug->path())));
}

// libdw takes an absolute name as it stands, and cannot be told of another place, such as in an archive. So
// the name is changed, in this process's private mapping.
void SourceInfo::prefer_split_file_beside(Dwarf_Die& unit) {
  const char* const name = elf_ ? split_file_name(unit) : nullptr;
  if (name == nullptr || name[0] != '/') return;
  const std::string beside = name_beside(name);
  if (open_regular_file(sformat("{}/{}", debug_directory(), beside)))
    beside.copy(const_cast<char*>(name), beside.size());
}

std::vector<SplitFile> SourceInfo::split_files() {
  std::vector<SplitFile> files;
  HashSet<Dwarf_CU*> seen;
  for (UnitRange& range : units_) {
    const char* const name = split_file_name(range.unit);
    if (name == nullptr || seen.contains(range.unit.cu)) continue;
    seen.insert(range.unit.cu);
    SplitFile& file = files.emplace_back(SplitFile{.beside = name_beside(name)});
    for (const std::string& path :
         {sformat("{}/{}", debug_directory(), file.beside), absolute_source(&range.unit, name)}) {
      if (file.path.empty() && open_regular_file(path)) file.path = path;
    }
  }
  return files;
}

// `.debug_aranges` would be quicker, but Clang leaves it out.
void SourceInfo::index_units() {
  Dwarf_CU* unit = nullptr;
  Dwarf_Die die;
  while (dwarf_ != nullptr && dwarf_get_units(dwarf_, unit, &unit, nullptr, nullptr, &die, nullptr) == 0) {
    prefer_split_file_beside(die);
    for_each_range(&die, [&](uint64_t start, uint64_t end) {
      if ((start != 0 || relocator_) && start < end) units_.push_back({start, end, die});
    });
  }
  std::ranges::stable_sort(units_, {}, &UnitRange::start);
  // Each unit that had a copy of a function can claim the one that the linker kept, which is the first's.
  const auto is_copy = [](const UnitRange& a, const UnitRange& b) { return a.start == b.start; };
  units_.erase(std::unique(units_.begin(), units_.end(), is_copy), units_.end());
}

std::optional<uint64_t> SourceInfo::dwarf_address(uint64_t offset) const {
  const auto address = address_of(files_.segments, offset);
  if (!address) return std::nullopt;
  return relocator_ ? address_of(relocated_, *address) : *address + files_.debug_bias;
}

SourceInfo::UnitRange* SourceInfo::unit_at(uint64_t address) {
  const auto after = std::ranges::upper_bound(units_, address, {}, &UnitRange::start);
  if (after == units_.begin()) return nullptr;
  UnitRange& range = *std::prev(after);
  return address < range.end ? &range : nullptr;
}

SourceLine SourceInfo::line_at(uint64_t offset) {
  const auto address = dwarf_address(offset);
  UnitRange* const range = address ? unit_at(*address) : nullptr;
  if (address && range == nullptr && go_table_) return go_table_->line_at(*address - files_.debug_bias);
  Dwarf_Line* const line = range == nullptr ? nullptr : dwarf_getsrc_die(&range->unit, *address);
  int number = 0;
  if (line == nullptr || dwarf_lineno(line, &number) != 0) return {};
  return {absolute_source(&range->unit, dwarf_linesrc(line, nullptr, nullptr)),
          static_cast<uint32_t>(number)};
}

std::optional<std::string> SourceInfo::source_digest_at(uint64_t offset) {
  const auto address = dwarf_address(offset);
  UnitRange* const range = address ? unit_at(*address) : nullptr;
  const Section* const section = range == nullptr ? nullptr : files_.debug->section(".debug_line");
  if (section == nullptr) return std::nullopt;
  Dwarf_Files* list = nullptr;
  size_t file = 0;
  Dwarf_Attribute attribute;
  Dwarf_Word position = 0;
  if (dwarf_line_file(dwarf_getsrc_die(&range->unit, *address), &list, &file) != 0 ||
      dwarf_formudata(dwarf_attr(&range->unit, DW_AT_stmt_list, &attribute), &position) != 0)
    return std::nullopt;
  // libdw's copy is the one that is decompressed.
  const auto index = static_cast<size_t>(section - files_.debug->sections().data());
  const Elf_Data* const data = elf_getdata(elf_getscn(dwarf_getelf(dwarf_), index), nullptr);
  if (data == nullptr || data->d_buf == nullptr) return std::nullopt;
  ByteCursor table({static_cast<const char*>(data->d_buf), data->d_size}, files_.debug->byte_order());
  table.take(position);
  return digest_in_line_table(table, file);
}

std::vector<std::vector<InlinedCall>> SourceInfo::inlined_at(std::span<const uint64_t> offsets) {
  std::vector<std::vector<InlinedCall>> calls(offsets.size());
  HashMap<Dwarf_CU*, std::pair<Dwarf_Die, std::vector<InlineWalk::Wanted>>> by_unit;
  for (size_t i = 0; i < offsets.size(); ++i) {
    const auto address = dwarf_address(offsets[i]);
    if (const UnitRange* const range = address ? unit_at(*address) : nullptr) {
      auto& [unit, wanted] = by_unit[range->unit.cu];
      unit = range->unit;
      wanted.push_back({*address, &calls[i]});
    }
  }
  for (auto entry = by_unit.begin(); entry != by_unit.end(); ++entry) {
    auto& [unit, wanted] = entry.value();
    std::ranges::sort(wanted, {}, &InlineWalk::Wanted::address);
    InlineWalk(unit, wanted).run();
  }
  return calls;
}

ElfFile::Pointer open_compressed_elf(const std::string& path) {
  if (auto file = ElfFile::open(path); file || base_name(path).find(".ko.") == std::string_view::npos)
    return file;
  const UniqueFd fd = open_regular_file(path);
  elf_version(EV_CURRENT);
  const ElfHandle elf(fd ? dwelf_elf_begin(fd.get()) : nullptr, elf_end);
  size_t size = 0;
  const char* const bytes = elf ? elf_rawfile(elf.get(), &size) : nullptr;
  return bytes == nullptr ? nullptr : ElfFile::from_bytes({bytes, size}, path);
}

}  // namespace opaline
