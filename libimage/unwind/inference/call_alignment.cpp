#include "libimage/unwind/inference/call_alignment.h"

#include <algorithm>
#include <string_view>

namespace opaline {
namespace {

using Returns = CallOutcome::Returns;

constexpr size_t kLongestLook = 12'000;  // in instructions, with those of callees
constexpr uint64_t kSampleSize = 128;    // in bytes
constexpr int32_t kWord = 4;

}  // namespace

bool is_i386_helper_call(Code& code, std::optional<uint64_t> target, uint64_t return_address) {
  constexpr std::string_view kSystemCall("\x65\xff\x15\x10\0\0\0", 7);  // call *%gs:0x10
  if (code.cpu.machine != EM_386) return false;
  if (!target) return code.reader.bytes(return_address - kSystemCall.size()).starts_with(kSystemCall);
  const std::string_view callee = code.reader.bytes(*target);  // mov (%esp), REGISTER; ret
  return callee[0] == '\x8b' && callee.substr(2).starts_with("\x24\xc3");
}

CallOutcome CallAlignment::expected_at(uint64_t return_address, Budget& budget) {
  if (const auto found = expected_.find(return_address); found != expected_.end()) return found->second;
  Budget own(kLongestLook);
  const int32_t missing = bytes_missing(return_address, own).value_or(0);
  budget.spend(kLongestLook - own.left());
  if (missing != 0 && !is_kept_) is_kept_ = are_most_calls_aligned();
  CallOutcome outcome;
  if (missing != 0 && is_kept_ == true) {
    // Any other amount shows that what follows is not for this call to return to.
    outcome = missing == kWord ? CallOutcome{Returns::kPerhaps, kWord} : CallOutcome{Returns::kNever};
  }
  return expected_[return_address] = outcome;
}

bool CallAlignment::is_unsure_call(const Instruction& instruction, uint64_t address, Budget& budget) {
  return instruction.is_call() &&
         known_(instruction.callee(), address + instruction.size, budget).returns != Returns::kYes;
}

// How much an aligned call must pop for the next call or return to be aligned too.
std::optional<int32_t> CallAlignment::bytes_missing(uint64_t return_address, Budget& budget) {
  const auto known = [&](std::optional<uint64_t> target, uint64_t next) {
    return known_(target, next, budget);
  };
  for (PathWalk walk(code_, budget, return_address, known); !walk.is_done(); walk.advance()) {
    const Instruction& instruction = walk.instruction();
    const bool leaves = instruction.flow == Flow::kReturn || instruction.flow == Flow::kTailCall;
    if (!leaves && !is_unsure_call(instruction, walk.path().address, budget)) continue;
    const std::optional<int32_t> height = walk.path().state.height_of(code_.cpu.sp);
    if (!height) return std::nullopt;
    return static_cast<int32_t>((-int64_t{*height} - (leaves ? kWord : 0)) & (kX86CallAlignment - 1));
  }
  return std::nullopt;
}

// Likewise for the first unsure call after `start`, which need not begin an instruction.
std::optional<int32_t> CallAlignment::bytes_missing_near(uint64_t start, Budget& budget) {
  for (uint64_t address = start; address - start < kSampleSize && !budget.is_spent();) {
    const Instruction instruction = code_.at(address);
    if (is_unsure_call(instruction, address, budget))
      return bytes_missing(address + instruction.size, budget);
    address += instruction.size;
  }
  return std::nullopt;
}

// Some compilers align the stack only to a word. Calls from all over the file tell.
bool CallAlignment::are_most_calls_aligned() {
  constexpr uint64_t kSamples = 256;
  Budget budget(20 * kLongestLook);
  int calls = 0;
  int fitting = 0;
  for (const CodeSegment& segment : code_.file.code_segments()) {
    const uint64_t step = std::max(kSampleSize, segment.size / kSamples);
    for (uint64_t sample = 0; sample <= segment.size / step && !budget.is_spent(); ++sample) {
      const std::optional<int32_t> missing = bytes_missing_near(segment.address + sample * step, budget);
      budget.spend(kSampleSize);
      if (!missing) continue;
      ++calls;
      if (*missing <= kWord) ++fitting;
    }
  }
  return fitting * 4 > calls * 3;
}

}  // namespace opaline
