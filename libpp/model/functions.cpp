#include "libpp/model/functions.h"

#include <algorithm>

#include "libdb/generated_code.h"
#include "libutil/text.h"

namespace opaline {

Functions::Functions(const Profile& profile, Binaries& binaries, const NamingOptions& options,
                     const Notify& notify)
    : profile_(profile), binaries_(binaries), options_(options), places_(profile.frames.size()) {
  const auto uses = frames_in_use();
  Progress progress(Progress::Audience::kTerminal);
  for (uint32_t image = 0; image < uses.size(); ++image) {
    progress("named", image, uses.size(), "images");
    if (!uses[image].empty()) name_frames(image, uses[image]);
  }
  names_.resize(functions_.size());
  explain_gaps(notify);
}

std::vector<std::vector<Functions::Use>> Functions::frames_in_use() const {
  std::vector<std::vector<Use>> uses(profile_.images.size());
  for (const uint32_t frame : profile_.frames_in_use(options_.callers)) {
    uses[profile_.frames[frame].image].push_back({profile_.frames[frame].offset, frame});
  }
  // Each block's frames are sorted already, which suits a merge sort.
  for (std::vector<Use>& list : uses) std::ranges::stable_sort(list, {}, &Use::offset);
  return uses;
}

std::vector<NamedRange> Functions::names_from_files(uint32_t image, const std::vector<Use>& uses) {
  const std::vector<NamedRange>& stored = profile_.symbols[image];
  if (!binaries_.can_have_file(image)) return {};
  const auto is_nameless = [&](const Use& use) { return find_range(stored, use.offset) == nullptr; };
  if (std::ranges::none_of(uses, is_nameless)) return {};
  // A stripped file has nothing that the collector has not taken from it already.
  const ImageFiles& files = binaries_.search(image).files;
  if (!stored.empty() && !files.has_symbol_table()) return {};
  std::vector<uint64_t> offsets;
  for (const Use& use : uses) {
    if (is_nameless(use)) offsets.push_back(use.offset);
  }
  return files.functions_at(offsets);
}

void Functions::name_frames(uint32_t image, const std::vector<Use>& uses) {
  const std::vector<NamedRange> found = names_from_files(image, uses);
  std::vector<std::vector<InlinedCall>> inlined;
  if (options_.inlined) {
    std::vector<uint64_t> offsets;
    std::ranges::transform(uses, std::back_inserter(offsets), &Use::offset);
    inlined = binaries_.source_info(image).inlined_at(offsets);
  }
  // Generated code is named address by address.
  const bool has_extent = profile_.images[image].kind != db::ImageKind::kAnonymous &&
                          profile_.images[image].kind != db::ImageKind::kNamesOnly;
  const NamedRange* last_range = nullptr;
  uint32_t function = db::kNone;
  for (size_t i = 0; i < uses.size(); ++i) {
    const NamedRange* range = find_range(profile_.symbols[image], uses[i].offset);
    if (range == nullptr) range = find_range(found, uses[i].offset);
    if (std::exchange(last_range, range) != range || function == db::kNone) {
      function = functions_.intern(range == nullptr ? Function{image}
                                                    : Function{image, has_extent ? range->start : 0,
                                                               has_extent ? range->size : 0, range->name});
    }
    const auto first = static_cast<uint32_t>(chains_.size());
    chains_.push_back(function);
    for (InlinedCall& call : inlined.empty() ? std::span<InlinedCall>() : inlined[i]) {
      if (!call.function.empty())
        chains_.push_back(functions_.intern({image, 0, 0, std::move(call.function), true}));
      if (const uint32_t id = chains_.back(); functions_[id].is_inlined)
        declarations_.try_emplace(id, std::move(call.declared));
    }
    places_[uses[i].frame] = {first, static_cast<uint32_t>(chains_.size()) - first};
  }
}

void Functions::explain_gaps(const Notify& notify) {
  struct Tally {
    uint64_t samples = 0;
    uint64_t nameless = 0;
  };
  std::vector<Tally> tallies(profile_.images.size());
  uint64_t total = 0;
  for (const Row& row : profile_.rows) {
    const Function& function = functions_[at(profile_.nodes[row.node].frame).front()];
    tallies[function.image].samples += row.amount.samples;
    if (function.symbol.empty()) tallies[function.image].nameless += row.amount.samples;
    total += row.amount.samples;
  }
  const auto matters = [&](uint64_t samples) {
    return samples != 0 && (options_.explain_all || samples >= total / 100 + 1);
  };
  for (uint32_t image = 0; image < tallies.size(); ++image) {
    const db::Image& description = profile_.images[image];
    if (matters(tallies[image].nameless) && description.path.starts_with("anon ")) {
      notify(sformat(
          "no names for {} in {}, which is generated code; have the runtime write a perf map or jitdump "
          "(node --perf-basic-prof, java -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit)",
          counted(tallies[image].nameless, "sample"), description.path));
    }
    if (!binaries_.can_have_file(image) || description.kind == db::ImageKind::kVdso) continue;
    if (matters(tallies[image].nameless)) {
      notify(sformat("no names for {} in {}: {}", counted(tallies[image].nameless, "sample"),
                     description.path, binaries_.explain_lack(image, "symbols for them")));
    } else if (options_.explain_lines && matters(tallies[image].samples) &&
               !binaries_.source_info(image).has_lines()) {
      notify(sformat("no source information for {}: {}", description.path,
                     binaries_.explain_lack(image, "usable DWARF")));
    }
  }
}

const std::string& Functions::name(uint32_t function) {
  std::string& name = names_[function];
  if (name.empty()) {
    const Function& entry = functions_[function];
    name = printable(entry.symbol.empty() ? profile_.images[entry.image].path
                                          : demangle(entry.symbol, options_.demangling));
    if (entry.is_inlined) name += " (inlined)";
  }
  return name;
}

std::string Functions::plain_name(uint32_t function) const {
  const Function& entry = functions_[function];
  if (!entry.symbol.empty())
    return printable(demangle(entry.symbol, options_.demangling, NameStyle::kWithoutParameters));
  const std::string image = printable(base_name(profile_.images[entry.image].path));
  return image.starts_with('[') ? image : sformat("[{}]", image);
}

uint64_t Functions::address(uint32_t image, uint64_t offset) {
  const db::Image& description = profile_.images[image];
  if (description.kind == db::ImageKind::kAnonymous) return db::generated_code_address(offset);
  return address_of(
             description.segments.empty() ? binaries_.search(image).files.segments : description.segments,
             offset)
      .value_or(offset);
}

uint64_t Functions::address(uint32_t function) {
  const Function& entry = functions_[function];
  return entry.size == 0 ? 0 : address(entry.image, entry.start);
}

SourceLine Functions::line(uint32_t function) {
  const Function& entry = functions_[function];
  if (entry.is_inlined) return declarations_[function];
  return entry.size == 0 ? SourceLine() : line(entry.image, entry.start);
}

}  // namespace opaline
