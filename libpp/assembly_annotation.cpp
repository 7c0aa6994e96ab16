#include "libpp/assembly_annotation.h"

#include <algorithm>
#include <map>

#include "libpp/annotation.h"
#include "libpp/objdump.h"
#include "libpp/symbol_list.h"
#include "libutil/error.h"

namespace opaline {
namespace {

// With more, one run of objdump over the image is quicker than a run for each.
constexpr size_t kMostSeparateRuns = 50;

// Functions of one image, and the file to read their code from.
class Listing {
 public:
  Listing(Report& report, uint32_t image, Output& out)
      : report_(report), out_(out), files_(report.binaries.search(image).files) {
    // The file with the symbols also says which code is ARM and which is Thumb.
    const bool has_twin = files_.debug->has_code();
    file_ = has_twin ? files_.debug.get() : files_.binary.get();
    bias_ = has_twin ? files_.debug_bias : 0;
  }

  void add(const SymbolRow& row) {
    const Function& function = report_.functions()[row.key.function];
    const uint64_t start = address(function.start);
    functions_[start] = {start + function.size, &row};
    for (const auto& [offset, amounts] : row.by_offset) samples_[address(offset)] = &amounts;
  }

  void write(std::vector<std::string> arguments) {
    uint64_t first = functions_.begin()->first;
    uint64_t end = functions_.rbegin()->second.end;
    // Each section of a module starts at 0.
    if (const Section* const section = file_->header().e_type == ET_REL ? section_at(first) : nullptr) {
      arguments.push_back("--section=" + section->name);
      section_start_ = section->sh_addr;
    }
    arguments.push_back(sformat("--start-address=0x{:x}", first - section_start_));
    arguments.push_back(sformat("--stop-address=0x{:x}", end - section_start_));
    disassemble(*file_, arguments, [this](std::string_view line) { take_line(line); });
    write_held(current_end_);
  }

 private:
  struct Extent {
    uint64_t end = 0;
    const SymbolRow* row = nullptr;
  };

  [[nodiscard]] uint64_t address(uint64_t offset) const {
    return address_of(files_.segments, offset).value_or(offset) + bias_;
  }

  [[nodiscard]] const Section* section_at(uint64_t place) const {
    const auto found = std::ranges::find_if(file_->sections(), [&](const Section& section) {
      return section.is_code() && place - section.sh_addr < section.sh_size;
    });
    return found == file_->sections().end() ? nullptr : &*found;
  }

  // An instruction is "  ADDRESS:<tab>text".
  [[nodiscard]] std::optional<uint64_t> instruction_address(std::string_view line) const {
    const std::string_view label = take_field(line, ':');
    const auto number = line.starts_with('\t') || line.starts_with("  ")
                            ? parse_number<uint64_t>(trim(label), 16)
                            : std::nullopt;
    return number ? std::optional(*number + section_start_) : number;
  }

  void take_line(std::string_view line) {
    const auto place = instruction_address(line);
    if (!place) {
      // objdump's own label would be a neighbour's name where the file is stripped.
      const bool is_label =
          line.ends_with(">:") && parse_number<uint64_t>(line.substr(0, line.find(' ')), 16);
      if (is_label && !std::exchange(has_started_, true)) write_remarks();
      if (!is_label) remarks_.emplace_back(line);
      return;
    }
    write_held(std::min(*place, current_end_));
    if (const auto function = functions_.find(*place); function != functions_.end()) {
      const SymbolRow& row = *function->second.row;
      current_end_ = function->second.end;
      out_.print("{:0{}x} <{}>:{}\n", *place - section_start_, file_->is_64_bit() ? 16 : 8,
                 printable(report_.functions()[row.key.function].symbol),
                 function_total(report_, row.key.function, row.amounts));
    }
    if (*place >= current_end_) return remarks_.clear();
    write_remarks();
    held_ = {*place, std::string(line)};
  }

  void write_remarks() {
    for (const std::string& line : std::exchange(remarks_, {}))
      out_.print("{}\n", annotated_line(report_, nullptr, line));
  }

  // An instruction gets all the samples up to the next one, so that the lines add up to the function.
  void write_held(uint64_t end) {
    if (!held_) return;
    Amounts sum = report_.no_amounts();
    for (auto sample = samples_.lower_bound(held_->first); sample != samples_.end() && sample->first < end;
         ++sample)
      add_to(sum, *sample->second);
    out_.print("{}\n", annotated_line(report_, sum_of(sum).samples == 0 ? nullptr : &sum, held_->second));
    held_.reset();
  }

  Report& report_;
  Output& out_;
  const ImageFiles& files_;
  const ElfFile* file_;
  uint64_t bias_;
  uint64_t section_start_ = 0;
  std::map<uint64_t, Extent> functions_;
  std::map<uint64_t, const Amounts*> samples_;
  bool has_started_ = false;
  uint64_t current_end_ = 0;
  std::vector<std::string> remarks_;  // headings and source lines
  std::optional<std::pair<uint64_t, std::string>> held_;
};

}  // namespace

void annotate_assembly(Report& report, const std::vector<std::string>& objdump_arguments, Output& out,
                       const Notify& notify) {
  const std::vector<SymbolRow> rows = list_symbols(report);
  std::map<uint32_t, std::vector<const SymbolRow*>> by_image;
  std::map<uint32_t, uint64_t> left_out;
  for (const SymbolRow& row : rows) {
    const Function& function = report.functions()[row.key.function];
    if (function.size != 0 && report.binaries.search(function.image).files.binary) {
      by_image[function.image].push_back(&row);
    } else {
      left_out[function.image] += sum_of(row.amounts).samples;
    }
  }
  for (const auto& [image, samples] : left_out) {
    const bool lacks_file =
        report.binaries.can_have_file(image) && !report.binaries.search(image).files.binary;
    notify(sformat(
        "{} in {} cannot be listed: {}", counted(samples, "sample"), report.profile.images[image].path,
        lacks_file ? report.binaries.explain_lack(image, "code") : "they are in no function of a file"));
  }
  if (by_image.empty())
    throw Error("cannot annotate assembly", "there is no binary for any selected function",
                "give it with --root or --image-path");

  for (const SymbolRow& row : rows) {
    const uint32_t image = report.functions()[row.key.function].image;
    const auto members = by_image.find(image);
    if (members == by_image.end() || report.functions()[row.key.function].size == 0) continue;
    Listing listing(report, image, out);
    if (members->second.size() <= kMostSeparateRuns ||
        report.profile.images[image].kind == db::ImageKind::kModule) {
      listing.add(row);
    } else {
      for (const SymbolRow* member : members->second) listing.add(*member);
      by_image.erase(members);
    }
    listing.write(objdump_arguments);
  }
}

}  // namespace opaline
