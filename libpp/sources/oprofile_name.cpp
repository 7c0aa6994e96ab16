#include "libpp/sources/oprofile_name.h"

#include "libutil/text.h"

namespace opaline {
namespace {

// "{root}/path", "{kern}/name" or "{anon:label}/tgid.0xstart.0xend". `before` is the path up to it.
std::optional<OprofileImageName> parse_image(std::string_view text, std::string_view before) {
  const std::string_view tag = take_field(text, '/');
  if (text.empty()) return std::nullopt;
  if (tag == "{root}" || tag == "{kern}") return OprofileImageName{sformat("/{}", text), {}};
  if (!tag.starts_with("{anon") || !tag.ends_with('}')) return std::nullopt;
  const std::string_view pid = take_field(text, '.');
  const std::string_view start = take_field(text, '.');
  return OprofileImageName{sformat("{} (tgid:{} range:{}-{})",
                                   tag.size() > 7 ? tag.substr(6, tag.size() - 7) : "anon", pid, start, text),
                           sformat("{}{}/{}.jo", before, tag, pid)};
}

// "event.count.unitmask.tgid.tid.cpu"
bool parse_leaf(std::string_view leaf, OprofileName& name) {
  name.event = take_field(leaf, '.');
  for (uint64_t* const field : {&name.period, &name.unit_mask}) {
    const auto number = parse_number<uint64_t>(take_field(leaf, '.'));
    if (!number) return false;
    *field = *number;
  }
  for (uint32_t* const field : {&name.pid, &name.tid, &name.cpu}) {
    const std::string_view text = take_field(leaf, '.');
    if (text != "all" && !parse_number<uint32_t>(text)) return false;
    *field = parse_number<uint32_t>(text).value_or(db::kNone);
  }
  return leaf.empty() && !name.event.empty();
}

}  // namespace

std::optional<OprofileName> parse_oprofile_name(std::string_view path) {
  constexpr std::string_view kDependent = "/{dep}/";
  constexpr std::string_view kCallee = "/{cg}/";
  OprofileName name;
  const std::string_view directory = directory_name(path);
  const size_t dependent = directory.find(kDependent);
  if (dependent == std::string_view::npos || !parse_leaf(base_name(path), name)) return std::nullopt;
  const std::string_view before = directory.substr(0, dependent + kDependent.size());
  const std::string_view images = directory.substr(before.size());
  const size_t callee = images.find(kCallee);
  const auto application = parse_image(directory.substr(0, dependent), {});
  const auto image = parse_image(images.substr(0, callee), before);
  if (callee != std::string_view::npos)
    name.callee = parse_image(images.substr(callee + kCallee.size()), before);
  if (!application || !image || (callee != std::string_view::npos && !name.callee)) return std::nullopt;
  name.application = application->path;
  name.image = *image;
  return name;
}

}  // namespace opaline
