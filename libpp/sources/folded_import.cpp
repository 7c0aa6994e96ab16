#include <cctype>

#include "libdb/count_table.h"
#include "libpp/sources/named_stacks.h"
#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline {
namespace {

constexpr size_t kMostDecimals = 6;

bool is_digits(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return std::isdigit(c) != 0; });
}

// Text that ends in a count: digits, with or without a point and more digits.
struct Counted {
  std::string_view before;
  std::string_view whole;
  std::string_view decimals;  // without zeros at the end
};

std::optional<Counted> split_count(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" \t") + 1);
  const size_t blank = text.find_last_of(" \t");
  if (blank == std::string_view::npos) return std::nullopt;
  std::string_view decimals = text.substr(blank + 1);
  const std::string_view whole = take_field(decimals, '.');
  if (whole.empty() || !is_digits(whole) || !is_digits(decimals)) return std::nullopt;
  decimals = decimals.substr(0, kMostDecimals);
  return Counted{trim(text.substr(0, blank)), whole, decimals.substr(0, decimals.find_last_not_of('0') + 1)};
}

class FoldedReader {
 public:
  FoldedReader(std::string_view text, const std::string& source)
      : text_(text), source_(source), tables_(source) {}

  FoldedStacks read() {
    is_differential_ = has_two_counts();
    rewind();
    while (const auto line = next_stack()) add(*line);
    FoldedStacks stacks{segment(last_)};
    if (is_differential_) stacks.before = segment(first_);
    return stacks;
  }

 private:
  struct Column {
    db::CountTable counts;
    uint64_t total = 0;
  };

  [[nodiscard]] Error bad_line(const std::string& cause, const std::string& remedy = {}) const {
    return {"cannot import " + source_, sformat("line {} {}", line_number_, cause), remedy};
  }

  std::optional<Counted> next_stack() {
    while (!rest_.empty()) {
      const std::string_view line = take_line(rest_);
      ++line_number_;
      const std::string_view content = trim(line);
      if (content.empty() || content.starts_with("# ")) continue;
      if (const auto counted = split_count(line)) return counted;
      // Only now is it a comment: the name of a private method starts with '#' too.
      if (content.starts_with('#')) continue;
      throw bad_line("does not end in a count such as 12 or 0.25",
                     "give lines such as 'main;work 12', or another kind of profile that opimport(1) lists");
    }
    return std::nullopt;
  }

  void rewind() {
    rest_ = text_;
    line_number_ = 0;
  }

  // A name can end in a number too, so there are two counts only if every line has them.
  bool has_two_counts() {
    while (const auto line = next_stack()) {
      if (!split_count(line->before)) return false;
    }
    return true;
  }

  void add(const Counted& line) {
    const auto first = is_differential_ ? split_count(line.before) : std::nullopt;
    const db::CountKey key = key_of(first ? first->before : line.before);
    add_count(last_, key, line);
    if (first) add_count(first_, key, *first);
  }

  // Only some tools put the program first, so the root is a function. `process:` selects by it as well.
  db::CountKey key_of(std::string_view stack) {
    if (static_cast<size_t>(std::ranges::count(stack, ';')) > kDeepestNamedStack)
      throw bad_line(sformat("has more than {} frames", kDeepestNamedStack));
    const std::string root(take_field(stack, ';'));
    uint32_t node = tables_.node(db::kNone, tables_.frame(image_, root));
    while (!stack.empty()) node = tables_.node(node, tables_.frame(image_, take_field(stack, ';')));
    return {tables_.thread({0, 0, root, std::string(db::kFoldedImage), root}), db::kNone, node};
  }

  [[nodiscard]] Error too_large() const {
    return bad_line("makes the sum of the counts too large", "write them in a larger unit");
  }

  // Multiplies all the counts so far by ten.
  void add_decimal() {
    ++decimals_;
    for (Column* const column : {&first_, &last_}) {
      if (column->total > kLargestNamedTotal / 10) throw too_large();
      column->total *= 10;
      for (const db::Count& count : column->counts.take())
        column->counts.add({count.key, {count.amount.samples * 10, 0}});
    }
  }

  void add_count(Column& column, const db::CountKey& key, const Counted& counted) {
    while (decimals_ < counted.decimals.size()) add_decimal();
    std::string digits(counted.whole);
    digits.append(counted.decimals).append(decimals_ - counted.decimals.size(), '0');
    const auto count = parse_number<uint64_t>(digits);
    if (!count || *count > kLargestNamedTotal - column.total) throw too_large();
    column.total += *count;
    if (*count != 0) column.counts.add({key, {*count, 0}});
  }

  db::Segment segment(Column& column) const {
    db::Segment segment = tables_.segment(
        {.name = "samples", .description = "from folded stacks", .period = 1}, column.counts.take());
    if (decimals_ != 0) {
      segment.total.notes.push_back(
          sformat("the counts had fractions, and are multiplied by 1{}", std::string(decimals_, '0')));
    }
    return segment;
  }

  std::string_view text_;
  std::string_view rest_ = text_;
  const std::string& source_;
  NamedTables tables_;
  uint32_t image_ = tables_.image(std::string(db::kFoldedImage));
  uint64_t line_number_ = 0;
  bool is_differential_ = false;
  size_t decimals_ = 0;
  Column first_;
  Column last_;
};

}  // namespace

FoldedStacks read_folded(std::string_view text, const std::string& source) {
  return FoldedReader(text, source).read();
}

}  // namespace opaline
