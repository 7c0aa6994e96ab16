#include "libimage/unwind/function_starts.h"

#include <algorithm>

#include "libimage/unwind/arm_exidx.h"
#include "libimage/unwind/inference/function_survey.h"

namespace opaline {
namespace {

constexpr size_t kTableMemory = 64 << 20;
constexpr uint64_t kMostCode = 256 << 20;

// Finds the functions in one stretch of code. Whatever no function so far leads to may start the next.
class Sweep {
 public:
  Sweep(Code& code, Callees& callees, AddressRange range, std::vector<uint64_t>& starts)
      : code_(code), callees_(callees), range_(range), starts_(starts), is_taken_(size()) {}

  void run() {
    bool follows_end = true;
    for (uint64_t at = range_.start; at < range_.end && !budget_.is_spent();) {
      if (is_taken_[index(at)]) {
        follows_end = true;
        ++at;
        continue;
      }
      const uint64_t address = code_.with_mode(at);
      const Instruction instruction = code_.at(address);
      const bool is_filler = instruction.flow == Flow::kPadding || instruction.flow == Flow::kStop;
      if (!is_filler && (follows_end || code_.may_open_frame(instruction)) && is_function(address)) {
        take_function(address);
        continue;
      }
      // Code that cannot be followed is at least no part of a function that was followed to its end.
      if (!is_filler && known_end_ && at >= *known_end_ && code_.cpu.machine != EM_ARM) {
        take_function(address);
        known_end_.reset();
        continue;
      }
      if (!is_filler) follows_end = instruction.flow != Flow::kNext && instruction.flow != Flow::kBranch;
      // Data among ARM code may look like the first half of an instruction.
      at += code_.cpu.machine == EM_ARM && address != at ? code_.set.alignment : instruction.size;
    }
  }

 private:
  [[nodiscard]] size_t size() const { return index(range_.end); }
  [[nodiscard]] size_t index(uint64_t address) const { return static_cast<size_t>(address - range_.start); }
  [[nodiscard]] bool holds(uint64_t address) const { return address >= range_.start && address < range_.end; }

  // A case of a switch, or a handler of exceptions, takes a frame for granted.
  bool is_function(uint64_t address) {
    const FunctionSurvey survey = survey_function(code_, callees_, address, address, budget_);
    return survey.is_sound && (survey.returns || (survey.makes_calls && survey.has_usual_calls));
  }

  void add_start(uint64_t address) {
    if (holds(code_.without_mode(address))) starts_.push_back(code_.without_mode(address));
  }

  void take(uint64_t start, uint64_t length) {
    for (uint64_t at = start; at < start + length; ++at) {
      if (holds(at)) is_taken_[index(at)] = true;
    }
  }

  void take_function(uint64_t start) {
    constexpr uint64_t kLongestInnerJump = 512;  // for one that is taken with no frame open
    add_start(start);
    take(code_.without_mode(start), 1);
    uint64_t end = 0;
    bool has_switch = false;
    for (PathWalk walk = callees_.walk_from(start, budget_); !walk.is_done(); walk.advance()) {
      const Instruction& instruction = walk.instruction();
      const PathWalk::Path& path = walk.path();
      take(code_.without_mode(path.address), instruction.size);
      take(instruction.target, instruction.literal_size);
      const bool is_far = instruction.target < start || instruction.target > path.address + kLongestInnerJump;
      const bool is_tail_call =
          instruction.flow == Flow::kJump && is_far && is_balanced_return(code_.cpu, path.state, instruction);
      if (is_tail_call) walk.end_path();
      if (instruction.flow == Flow::kCall) add_start(instruction.target);
      has_switch |= instruction.flow == Flow::kIndirectJump;
      end = std::max(end, code_.without_mode(path.address) + instruction.size);
    }
    known_end_ = has_switch ? std::nullopt : std::optional(end);
  }

  static constexpr size_t kStepsForAByte = 16;
  static constexpr size_t kBytesOfCallees = 256;  // which lie outside the range

  Code& code_;
  Callees& callees_;
  AddressRange range_;
  std::vector<uint64_t>& starts_;
  std::vector<bool> is_taken_;
  std::optional<uint64_t> known_end_;  // of the last function; with a switch, its cases may lie anywhere
  Budget budget_{(size() + kBytesOfCallees) * kStepsForAByte};
};

// Stubs have names of their own. Without section headers, segments must do.
std::vector<AddressRange> code_of(const ElfFile& file) {
  std::vector<AddressRange> ranges;
  uint64_t left = std::min(file.size(), kMostCode);
  const auto add = [&](uint64_t start, uint64_t size) {
    if (size > left || start > UINT64_MAX / 2) return;
    left -= size;
    ranges.push_back({start, start + size});
  };
  for (const Section& section : file.sections()) {
    if (section.is_code() && section.name.find("plt") == std::string::npos)
      add(section.sh_addr, section.sh_size);
  }
  if (!ranges.empty()) return ranges;
  for (const CodeSegment& segment : file.code_segments()) add(segment.address, segment.size);
  return ranges;
}

// What lies between the sorted `functions`.
std::vector<AddressRange> gaps_between(const std::vector<AddressRange>& functions) {
  std::vector<AddressRange> gaps;
  uint64_t start = 0;
  for (const AddressRange& function : functions) {
    if (start < function.start) gaps.push_back({start, function.start});
    start = std::max({start, function.start, function.end});
  }
  gaps.push_back({start, UINT64_MAX});
  return gaps;
}

// The parts of `ranges` within the sorted, disjoint `limits`.
std::vector<AddressRange> clipped(const std::vector<AddressRange>& ranges,
                                  std::span<const AddressRange> limits) {
  std::vector<AddressRange> parts;
  for (const AddressRange& range : ranges) {
    auto limit = std::ranges::upper_bound(limits, range.start, {}, &AddressRange::end);
    for (; limit != limits.end() && limit->start < range.end; ++limit)
      parts.push_back({std::max(range.start, limit->start), std::min(range.end, limit->end)});
  }
  return parts;
}

}  // namespace

std::vector<uint64_t> find_function_starts(const ElfFile& file) {
  constexpr AddressRange kEverything{0, UINT64_MAX};
  return find_function_starts(file, {&kEverything, 1});
}

std::vector<uint64_t> find_function_starts(const ElfFile& file, std::span<const AddressRange> wanted) {
  std::vector<uint64_t> starts = exidx_starts(file);
  CfiTable table(file, CfiTable::Source::kEhFrame, kTableMemory);
  std::vector<AddressRange> functions;
  for (const AddressRange& range : wanted) move_to_end(functions, table.functions(range));
  std::ranges::sort(functions, {}, &AddressRange::start);
  for (const AddressRange& function : functions) starts.push_back(function.start);
  if (std::optional<Code> code = Code::of(file)) {
    if (file.header().e_entry != 0) starts.push_back(code->without_mode(file.header().e_entry));
    Callees callees(*code);
    for (const AddressRange& range : clipped(clipped(code_of(file), wanted), gaps_between(functions)))
      Sweep(*code, callees, range, starts).run();
  }
  std::ranges::sort(starts);
  starts.erase(std::unique(starts.begin(), starts.end()), starts.end());
  return starts;
}

}  // namespace opaline
