// The text of `perf script`. A sample is a heading, in which any field can be missing:
//   COMMAND [PID/]TID [CPU] MODE SECONDS: PERIOD EVENT: ADDRESS SYMBOL+OFFSET (FILE)
// With a call chain, the last three stand on indented lines below it, the innermost frame first.
#include <map>

#include "libdb/count_table.h"
#include "libpp/sources/named_stacks.h"
#include "libutil/clock.h"
#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline {
namespace {

constexpr std::string_view kInlinedFile = "inlined";
constexpr size_t kAddressWidth = 16;

struct Heading {
  std::string_view command;
  uint32_t pid = 0;  // 0 if it is not given, which is perf's default
  uint32_t tid = 0;
  uint32_t cpu = db::kNone;
  bool has_task = false;
  std::optional<int64_t> time;  // nanoseconds since boot
  uint64_t period = 1;
  std::string_view event;
  std::string_view rest;
};

struct ScriptFrame {
  uint64_t address = 0;
  std::string_view symbol;
  std::string_view file;
};

std::string_view first_word(std::string_view text) { return take_word(text); }
std::string_view last_word(std::string_view text) { return text.substr(text.find_last_of(" \t") + 1); }
std::string_view without_last_word(std::string_view text) {
  return trim(text.substr(0, text.size() - last_word(text).size()));
}

bool is_label(std::string_view word) { return word.size() > 1 && word.ends_with(':'); }

// "SECONDS.FRACTION:" in nanoseconds.
std::optional<int64_t> parse_time(std::string_view word) {
  constexpr size_t kDecimals = 9;
  if (!is_label(word)) return std::nullopt;
  word.remove_suffix(1);
  const auto seconds = parse_number<uint32_t>(take_field(word, '.'));
  if (!seconds || word.empty()) return std::nullopt;
  std::string decimals(word);
  decimals.resize(kDecimals, '0');
  const auto fraction = parse_number<uint32_t>(decimals);
  return fraction ? std::optional(*seconds * kSecond + *fraction) : std::nullopt;
}

bool is_time(std::string_view word) { return parse_time(word).has_value(); }

std::optional<uint32_t> parse_cpu(std::string_view word) {
  if (!word.starts_with('[') || !word.ends_with(']')) return std::nullopt;
  return parse_number<uint32_t>(word.substr(1, word.size() - 2));
}

// "TID" or "PID/TID". An exiting task has -1.
std::optional<std::pair<uint32_t, uint32_t>> parse_task(std::string_view word) {
  const auto pid =
      parse_number<int32_t>(word.find('/') == std::string_view::npos ? "0" : take_field(word, '/'));
  const auto tid = parse_number<int32_t>(word);
  if (!pid || !tid) return std::nullopt;
  return std::pair<uint32_t, uint32_t>(std::max(*pid, 0), std::max(*tid, 0));
}

bool ends_in_task_or_cpu(std::string_view text) {
  return parse_task(last_word(text)) || parse_cpu(last_word(text));
}

// From the end, since a command can hold blanks and numbers.
void read_task(std::string_view text, Heading& heading) {
  const bool ends_in_mode = last_word(text).find_first_not_of("KUHGgMESp") == std::string_view::npos;
  if (ends_in_mode && ends_in_task_or_cpu(without_last_word(text))) text = without_last_word(text);
  if (const auto cpu = parse_cpu(last_word(text))) {
    heading.cpu = *cpu;
    text = without_last_word(text);
  }
  if (const auto task = parse_task(last_word(text))) {
    std::tie(heading.pid, heading.tid) = *task;
    heading.has_task = true;
    text = without_last_word(text);
  }
  heading.command = text;
}

// The text before the first word that fits, and the text from that word on, which is empty if none does.
std::pair<std::string_view, std::string_view> split_at(std::string_view line,
                                                       bool (*fits)(std::string_view)) {
  std::string_view rest = line;
  while (!rest.empty() && !fits(first_word(rest))) take_word(rest);
  return {trim(line.substr(0, line.size() - rest.size())), rest};
}

Heading parse_heading(std::string_view line) {
  Heading heading;
  auto [task, rest] = split_at(line, is_time);
  heading.time = parse_time(take_word(rest));
  if (heading.time) {
    // An address can be all digits too, but it is padded to a greater width than a period.
    std::string_view after = rest;
    const auto period = parse_number<uint64_t>(take_word(after));
    if (period && (is_label(first_word(after)) || rest.size() - after.size() < kAddressWidth)) {
      heading.period = *period;
      rest = after;
    }
  } else {
    std::tie(task, rest) = split_at(line, is_label);
    const auto period = parse_number<uint64_t>(last_word(task));
    if (period && ends_in_task_or_cpu(without_last_word(task))) {
      heading.period = *period;
      task = without_last_word(task);
    }
  }
  if (is_label(first_word(rest))) {
    heading.event = take_word(rest);
    heading.event.remove_suffix(1);
  }
  heading.rest = rest;
  read_task(task, heading);
  return heading;
}

// Where the parenthesis that `text` ends with opens. Both symbols and files can hold others.
size_t last_group(std::string_view text) {
  int depth = 0;
  for (size_t end = text.ends_with(')') ? text.size() : 0; end > 0; --end) {
    const size_t i = end - 1;
    if (text[i] == ')') ++depth;
    if (text[i] == '(') --depth;
    if (depth == 0) return i;
  }
  return std::string_view::npos;
}

std::optional<ScriptFrame> parse_frame(std::string_view text) {
  const auto address = parse_number<uint64_t>(take_word(text), 16);
  if (!address) return std::nullopt;
  ScriptFrame frame{*address, trim(text), {}};
  const size_t group = last_group(frame.symbol);
  if (group == 0 || (group != std::string_view::npos && frame.symbol[group - 1] == ' ')) {
    frame.file = frame.symbol.substr(group + 1, frame.symbol.size() - group - 2);
    frame.symbol = trim(frame.symbol.substr(0, group));
  }
  frame.symbol = frame.symbol.substr(0, frame.symbol.rfind("+0x"));
  if (frame.symbol == "[unknown]") frame.symbol = {};
  return frame;
}

// A data address or a tracepoint's fields can come first. The code's address is the last that fills 16
// columns.
std::optional<ScriptFrame> parse_own_frame(const Heading& heading) {
  const bool is_tracepoint = heading.rest.find('=') != std::string_view::npos && !heading.rest.ends_with(')');
  std::string_view start = is_tracepoint ? "" : heading.rest;
  for (std::string_view rest = heading.rest; !rest.empty();) {
    const std::string_view from = rest;
    const std::string_view word = take_word(rest);
    if (from.size() - rest.size() > kAddressWidth && parse_number<uint64_t>(word, 16)) start = from;
  }
  return parse_frame(start);
}

bool is_comment(std::string_view line) { return line.starts_with('#') && !parse_heading(line).time; }

class ScriptReader {
 public:
  ScriptReader(const std::string& source, CpuNumbers cpus) : source_(source), cpus_(cpus), tables_(source) {}

  std::vector<db::Segment> read(std::string_view text) {
    for (; !text.empty(); ++line_number_) read_line(take_line(text));
    end_sample();
    std::vector<db::Segment> segments;
    for (auto& [name, event] : events_) {
      const std::string_view kind = name.substr(0, name.find_first_of(":/"));
      segments.push_back(tables_.segment(
          {.name = std::string(name),
           .description = "from perf script",
           .unit = kind == "cpu-clock" || kind == "task-clock" ? db::Unit::kNanoseconds : db::Unit::kCount},
          event.counts.take()));
      if (earliest_ <= latest_) segments.back().total.time = {earliest_, latest_, 0};
    }
    // The text does not say of which event they were.
    if (!segments.empty()) segments.front().total.statistics.lost_buffer_full = lost_;
    return segments;
  }

 private:
  struct EventCounts {
    db::CountTable counts;
    uint64_t total = 0;
  };

  [[nodiscard]] Error bad_line(const std::string& cause) const {
    return {"cannot import " + source_, sformat("line {} {}", line_number_, cause),
            "give the whole output of 'perf script' with its default fields, or the perf.data file"};
  }

  void read_line(std::string_view line) {
    if (trim(line).empty()) return end_sample();
    if (is_comment(line)) return;
    if (line.starts_with('\t')) return read_frame(line);
    const Heading heading = parse_heading(line);
    if (heading.time || (heading.has_task && !heading.event.empty())) return begin_sample(heading);
    if (sample_ && line.starts_with(' ')) {
      // Two blanks start a source line. More are a tab that was expanded.
      if (line.starts_with("   ")) read_frame(line);
    } else if (!is_in_record_ || !line.starts_with(' ')) {
      begin_sample(heading);
    }
  }

  void read_frame(std::string_view line) {
    if (is_in_record_) return;
    const auto frame = parse_frame(line);
    if (!frame || !sample_) throw bad_line("is not a frame of a sample");
    if (frames_.size() == kDeepestNamedStack)
      throw bad_line(sformat("makes a stack of more than {} frames", kDeepestNamedStack));
    frames_.push_back(*frame);
  }

  void begin_sample(const Heading& heading) {
    end_sample();
    const std::string_view kind = first_word(heading.rest);
    is_in_record_ = kind.starts_with("PERF_RECORD_") || heading.event.starts_with("PERF_RECORD_");
    if (kind == "PERF_RECORD_LOST")
      lost_ += parse_number<uint64_t>(last_word(trim(heading.rest))).value_or(0);
    if (is_in_record_) return;
    if (heading.time) {
      earliest_ = std::min(earliest_, *heading.time);
      latest_ = std::max(latest_, *heading.time);
    }
    sample_ = heading;
    sample_line_ = line_number_;
  }

  void end_sample() {
    if (!sample_) return;
    const Heading heading = *sample_;
    sample_.reset();
    if (frames_.empty() && !heading.time && (!heading.has_task || heading.event.empty())) {
      line_number_ = sample_line_;
      throw bad_line("is not a sample");
    }
    if (frames_.empty()) frames_.push_back(parse_own_frame(heading).value_or(ScriptFrame()));
    EventCounts& event = events_[heading.event.empty() ? "samples" : heading.event];
    if (heading.period > kLargestNamedTotal - event.total)
      throw bad_line("makes the sum of the periods too large");
    event.total += heading.period;
    const std::string command(heading.command.empty() ? db::kUnknownImage : heading.command);
    const uint32_t thread = tables_.thread({heading.pid, heading.tid, command, command, command});
    event.counts.add({{thread, cpus_ == CpuNumbers::kKeep ? heading.cpu : db::kNone, take_stack()},
                      {1, std::max<uint64_t>(heading.period, 1)}});
  }

  uint32_t take_stack() {
    uint32_t node = db::kNone;
    ScriptFrame caller;
    for (; !frames_.empty(); frames_.pop_back()) {
      ScriptFrame frame = frames_.back();
      // An inlined function has the address of the one that holds it, if perf lists that.
      if (frame.file == kInlinedFile) frame.file = frame.address == caller.address ? caller.file : "";
      const uint32_t image = tables_.image(std::string(frame.file.empty() ? db::kUnknownImage : frame.file));
      node = tables_.node(node, tables_.frame(image, frame.symbol));
      caller = frame;
    }
    return node;
  }

  const std::string& source_;
  CpuNumbers cpus_;
  NamedTables tables_;
  std::map<std::string_view, EventCounts> events_;
  uint64_t line_number_ = 1;
  uint64_t sample_line_ = 0;
  std::optional<Heading> sample_;
  bool is_in_record_ = false;  // of another kind, which --show-task-events and its like add
  std::vector<ScriptFrame> frames_;
  uint64_t lost_ = 0;
  int64_t earliest_ = INT64_MAX;
  int64_t latest_ = 0;
};

}  // namespace

bool looks_like_perf_script(std::string_view text) {
  std::string_view line = take_line(text);
  while (!text.empty() && (trim(line).empty() || is_comment(line))) line = take_line(text);
  const Heading heading = parse_heading(line);
  const std::string_view next = take_line(text);
  const bool ends_in_count = parse_number<uint64_t>(last_word(trim(line))).has_value();
  return (heading.has_task && (heading.time || (!heading.event.empty() && !ends_in_count))) ||
         (next.starts_with("\t") && parse_frame(next) && !parse_number<uint64_t>(last_word(trim(next))));
}

std::vector<db::Segment> read_perf_script(std::string_view text, const std::string& source, CpuNumbers cpus) {
  return ScriptReader(source, cpus).read(text);
}

}  // namespace opaline
