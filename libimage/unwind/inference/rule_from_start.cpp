#include "libimage/unwind/inference/rule_from_start.h"

#include <algorithm>

namespace opaline {
namespace {

constexpr uint64_t kBlockSize = 512;

std::optional<uint8_t> frame_base(const Code& code, const FrameState& state, bool has_varying_stack) {
  // It also holds where a callee has popped its arguments unseen.
  const bool has_x86_frame = code.cpu.link == kNoSlot && state.height_of(code.cpu.fp) == -code.cpu.word_size;
  if (has_x86_frame) return code.cpu.fp;
  for (const uint8_t slot : code.set.frame_pointers) {
    if (has_varying_stack && state.height_of(slot)) return slot;
  }
  return state.height_of(code.cpu.sp) ? std::optional(code.cpu.sp) : std::nullopt;
}

// `state` counts from the function's entry.
std::optional<UnwindRule> rule_in(const Code& code, const FrameState& state, bool has_varying_stack) {
  const Cpu& cpu = code.cpu;
  const std::optional<uint8_t> base = frame_base(code, state, has_varying_stack);
  if (!base) return std::nullopt;
  const int32_t pushed_by_call = cpu.link == kNoSlot ? cpu.word_size : 0;
  const auto saved_at = [&](int64_t height) {
    return Location{Location::kCfa, true, static_cast<int32_t>(height - pushed_by_call)};
  };
  UnwindRule rule{UnwindRule::Kind::kCall};
  rule.cfa = {*base, false, static_cast<int32_t>(int64_t{pushed_by_call} - *state.height_of(*base))};
  if (cpu.link == kNoSlot) {
    rule.return_address = saved_at(0);
  } else if (const auto height = state.height_of_saved(cpu.link)) {
    rule.return_address = saved_at(*height);
  } else if (state[cpu.link] == Value{cpu.link}) {
    rule.return_address = {cpu.link};
  } else {
    return std::nullopt;
  }
  for (uint8_t slot = 0; slot < kRegisterSlots; ++slot) {
    const auto height = code.set.preserves(slot) ? state.height_of_saved(slot) : std::nullopt;
    if (height) rule.saved.push_back({slot, saved_at(*height)});
  }
  return rule;
}

// On x86 the pushing of arguments looks like the opening of a frame, and a switch then like a tail call.
bool may_be_arguments(const FunctionSurvey& survey) { return !survey.has_usual_calls && !survey.returns; }

// Whether the code at `address` saves the link register, or returns to it, before any call.
bool needs_link(Code& code, uint64_t address) {
  constexpr size_t kLongestPrologue = 64;
  const uint8_t link = code.cpu.link;
  Budget budget(kLongestPrologue);
  for (PathWalk walk(code, budget, address); !walk.is_done(); walk.advance()) {
    FrameState state = walk.path().state;
    state.run(walk.instruction());
    if (state.height_of_saved(link) || state[code.cpu.pc] == Value{link}) return true;
    if (walk.instruction().is_call()) walk.end_path();
  }
  return false;
}

// Whether the way to `address` was through a call that does not return, and out of that function.
bool has_run_into(Code& code, const FunctionSurvey& survey, uint64_t address) {
  return survey.at_wanted && code.cpu.link != kNoSlot &&
         (*survey.at_wanted)[code.cpu.link].root == Value::kUsedLink && needs_link(code, address);
}

}  // namespace

std::optional<UnwindRule> RuleFromStart::rule_at(uint64_t address, Budget& budget) {
  const FunctionSurvey own = survey_function(code_, callees_, address, address, budget);
  const auto [reaching, switching] = find_enclosing(address, own.first_address, budget);
  if (budget.is_spent()) return std::nullopt;
  if (reaching && may_be_arguments(*reaching)) return std::nullopt;
  if (reaching) return rule_in(code_, *reaching->at_wanted, reaching->has_varying_stack);

  // No frame leads here. Either none is open yet, or this is a case of a switch.
  const bool fits_entry = own.is_sound && own.has_usual_calls;
  if (own.has_popped_too_much) return std::nullopt;
  const bool is_case = switching && (!fits_entry || (!own.makes_calls && address < switching->last_address));
  if (is_case) return rule_in(code_, *switching->at_switch, switching->has_varying_stack);
  // It may still be a case. Then the link register holds an old return address, which can pass the check.
  // On i386 so may the top of the stack, where arguments come and go.
  const bool is_risky = switching && !own.makes_calls && code_.cpu.machine != EM_X86_64;
  return fits_entry && !is_risky ? rule_in(code_, FrameState(code_), false) : std::nullopt;
}

// A prologue may move the stack pointer in several steps, and data may look like one. So the search goes on
// until it meets a whole function, and the furthest opening counts.
RuleFromStart::Enclosing RuleFromStart::find_enclosing(uint64_t address, uint64_t first_address,
                                                       Budget& budget) {
  constexpr uint64_t kLongestFunction = 64 << 10;
  Enclosing found;
  const auto is_better = [](const FunctionSurvey& survey, const std::optional<FunctionSurvey>& nearer) {
    return !nearer || survey.has_usual_calls || !nearer->has_usual_calls;
  };
  const uint64_t limit = address - std::min(address, kLongestFunction);
  for (auto start = opening_before(address, limit); start && !budget.is_spent();
       start = opening_before(*start, limit)) {
    const FunctionSurvey survey = survey_function(code_, callees_, *start, address, budget);
    if (!survey.is_sound || has_run_into(code_, survey, address)) continue;
    if (survey.at_wanted) {
      if (is_better(survey, found.reaching)) found.reaching = survey;
    } else if (survey.at_switch && address < survey.last_address && survey.is_whole()) {
      return {.switching = survey};
    } else if (survey.at_switch &&
               (!found.switching || survey.last_address >= found.switching->last_address)) {
      found.switching = survey;
    }
    if (survey.at_wanted && may_be_arguments(survey)) continue;
    // A function may open a frame in several places.
    if (survey.is_whole() && (survey.at_wanted || *start <= first_address)) break;
  }
  return found;
}

std::optional<uint64_t> RuleFromStart::opening_before(uint64_t address, uint64_t limit) {
  const uint64_t mode = address - code_.without_mode(address);
  for (uint64_t block = address - address % kBlockSize; block + kBlockSize > limit; block -= kBlockSize) {
    const std::vector<uint64_t>& openings = openings_in(block + mode);
    const auto after = std::ranges::lower_bound(openings, address);
    if (after != openings.begin()) return after[-1] >= limit ? std::optional(after[-1]) : std::nullopt;
    if (block == 0) break;
  }
  return std::nullopt;
}

const std::vector<uint64_t>& RuleFromStart::openings_in(uint64_t block) {
  const auto [entry, is_new] = openings_.try_emplace(block);
  std::vector<uint64_t>& openings = entry.value();
  if (!is_new) return openings;
  const bool is_arm_set = code_.cpu.machine == EM_ARM && (block & kThumbBit) == 0;
  // Decoding x86 from any byte falls into step within a few instructions.
  const bool must_fall_in_step = code_.set.alignment == 1;
  for (uint64_t at = block - std::min<uint64_t>(block, must_fall_in_step ? 64 : 0);
       at < block + kBlockSize;) {
    const Instruction instruction = code_.at(at);
    if (at >= block && code_.may_open_frame(instruction) && !code_.is_literal(at) &&
        !code_.is_second_half(at))
      openings.push_back(at);
    const bool is_filler = instruction.flow == Flow::kStop || code_.reader.bytes(at).front() == 0;
    const bool takes_size = is_arm_set || (must_fall_in_step && !is_filler);
    at += takes_size ? instruction.size : code_.set.alignment;
  }
  opening_count_ += openings.capacity();
  return openings;
}

}  // namespace opaline
