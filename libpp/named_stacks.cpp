#include "libpp/named_stacks.h"

#include "libdb/count_table.h"
#include "libdb/session.h"
#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline {

uint32_t NamedTables::frame(uint32_t image, std::string_view name) {
  return frames_.intern({image, names_.intern(name.find('\0') == std::string_view::npos ? std::string(name)
                                                                                        : printable(name))});
}

uint32_t NamedTables::node(uint32_t parent, uint32_t frame) {
  if (std::max({nodes_.size(), frames_.size(), threads_.size()}) + 2 >= db::kMaxTableEntries)
    throw Error("cannot import " + source_,
                sformat("it has more than {} distinct frames in its stacks", db::kMaxTableEntries),
                "split it");
  return nodes_.intern({parent, frame});
}

db::Segment NamedTables::segment(const db::Event& event, std::vector<db::Count> counts) const {
  db::Segment segment{{db::random_id(),
                       event,
                       {.cpu = "not recorded"},
                       "imported from " + source_,
                       db::StackMode::kKernelChain},
                      {.tables = {images_.values(), threads_.values(), frames_.values(), nodes_.values(), {}},
                       .counts = std::move(counts),
                       .ends_run = true}};
  for (const db::Frame& place : frames_.values()) {
    if (const std::string& name = names_[static_cast<uint32_t>(place.offset)]; !name.empty())
      segment.total.tables.symbols.push_back({place.image, place.offset, 1, name});
  }
  return segment;
}

bool looks_like_text(std::string_view start) {
  const std::string_view text = trim(start.substr(0, 4096));
  return start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff") ||
         (!text.empty() && std::ranges::none_of(text, [](unsigned char c) { return c < 9; }));
}

std::vector<db::Segment> read_folded(std::string_view text, const std::string& source) {
  constexpr uint64_t kLargestTotal = uint64_t{1} << 62;
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    throw Error("cannot import " + source, "it is UTF-16 text", "save it as UTF-8");
  text = without_byte_order_mark(text);
  NamedTables tables(source);
  const uint32_t image = tables.image(std::string(db::kFoldedImage));
  db::CountTable counts;
  uint64_t total = 0;
  for (uint64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = trim(take_line(text));
    if (line.empty() || line.starts_with('#')) continue;
    const size_t blank = line.find_last_of(" \t");
    const auto count = parse_number<uint64_t>(line.substr(blank + 1));
    std::string_view stack = trim(line.substr(0, blank));
    if (blank == std::string_view::npos || !count || *count > kLargestTotal - total)
      throw Error("cannot import " + source,
                  sformat("line {} does not end in a whole number after a blank", number),
                  "folded stacks are lines such as 'program;main;work 12'");
    if (static_cast<size_t>(std::ranges::count(stack, ';')) > kDeepestNamedStack)
      throw Error("cannot import " + source,
                  sformat("line {} has more than {} frames", number, kDeepestNamedStack));
    total += *count;
    const std::string process(take_field(stack, ';'));
    uint32_t node = stack.empty() ? tables.node(db::kNone, tables.frame(image, process)) : db::kNone;
    while (!stack.empty()) node = tables.node(node, tables.frame(image, take_field(stack, ';')));
    if (*count != 0)
      counts.add({{tables.thread({0, 0, process, process, process}), db::kNone, node}, {*count, 0}});
  }
  return {
      tables.segment({.name = "samples", .description = "from folded stacks", .period = 1}, counts.take())};
}

}  // namespace opaline
