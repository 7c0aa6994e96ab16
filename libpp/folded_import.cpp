#include "libpp/named_stacks.h"

#include "libdb/count_table.h"
#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline {
namespace {

bool is_utf16(std::string_view text) { return text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"); }

}  // namespace

bool looks_like_text(std::string_view start) {
  const std::string_view text = trim(start.substr(0, 4096));
  return is_utf16(start) ||
         (!text.empty() && std::ranges::none_of(text, [](unsigned char c) { return c < 9; }));
}

std::vector<db::Segment> read_folded(std::string_view text, const std::string& source) {
  constexpr uint64_t kLargestTotal = uint64_t{1} << 62;
  if (is_utf16(text)) throw Error("cannot import " + source, "it is UTF-16 text", "save it as UTF-8");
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
