#include "libimage/unwind/inference/rule_from_return.h"

#include <dwarf.h>

#include <algorithm>

namespace opaline {
namespace {

// Code that aligns its stack may keep the old stack pointer in the frame.
Location cfa_location(const Value& cfa, UnwindRule& rule) {
  if (cfa.loads == 0) return {cfa.root, false, cfa.offsets[0]};
  rule.operations = {{DW_OP_bregx, cfa.root, displaced(0, cfa.offsets[0])},
                     {DW_OP_deref},
                     {DW_OP_plus_uconst, displaced(0, cfa.offsets[1])},
                     {}};
  return {Location::kExpression};
}

// An empty location if it cannot be told.
Location location_of(const Value& value, const Value& cfa) {
  if (!value.is_known()) return {};
  if (value.loads == 0) return {value.root, false, value.offsets[0]};
  const std::optional<Value> address = value.address();
  if (!address) return {};
  if (const auto distance = address->distance_from(cfa)) return {Location::kCfa, true, *distance};
  return address->loads == 0 ? Location{address->root, true, address->offsets[0]} : Location();
}

bool is_plausible(const Cpu& cpu, const UnwindRule& rule) {
  const Location& return_address = rule.return_address;
  const bool is_from_sp = rule.cfa.base == cpu.sp;
  if (return_address.base == kNoSlot || (is_from_sp && rule.cfa.offset < 0)) return false;
  if (!return_address.load) return return_address.offset == 0 && return_address.base != cpu.sp;
  if (return_address.base != Location::kCfa) return !is_from_sp;
  return return_address.offset < 0 && (!is_from_sp || int64_t{rule.cfa.offset} + return_address.offset >= 0);
}

std::optional<UnwindRule> rule_at_exit(const Code& code, FrameState state, const Instruction& exit) {
  const Cpu& cpu = code.cpu;
  state.run(exit);
  // The function that a tail call leads to returns in its place.
  Instruction deferred;
  if (exit.flow != Flow::kReturn && cpu.link == kNoSlot) {
    deferred.transfer(true, {cpu.pc}, cpu.word_size, cpu.sp, cpu.word_size, Indexing::kUpdateAfter);
  } else if (exit.flow != Flow::kReturn) {
    deferred.add(cpu.pc, cpu.link, 0);
  }
  state.run(deferred);

  // Some x86 code moves its return address up, to drop its arguments.
  const std::optional<Value> pushed_at = cpu.link == kNoSlot ? state[cpu.pc].address() : std::nullopt;
  const bool drops_arguments =
      pushed_at && state.sp().distance_from(*pushed_at).value_or(INT32_MAX) > cpu.word_size;
  const Value cfa = drops_arguments ? pushed_at->plus(cpu.word_size) : state.sp();
  if (!cfa.is_known() || cfa.loads > 1) return std::nullopt;
  UnwindRule rule{UnwindRule::Kind::kCall};
  rule.cfa = cfa_location(cfa, rule);
  rule.return_address = location_of(state[cpu.pc], cfa);
  for (uint8_t slot = 0; slot < kRegisterSlots; ++slot) {
    if (code.set.preserves(slot) && state[slot] != Value{slot})
      rule.saved.push_back({slot, location_of(state[slot], cfa)});
  }
  return is_plausible(cpu, rule) ? std::optional(std::move(rule)) : std::nullopt;
}

// On i386 a function that returns a structure pops an argument. If that went unseen, the call seems
// misaligned.
bool has_missed_a_pop(const Cpu& cpu, const PathWalk::Path& path, const UnwindRule& rule) {
  return cpu.machine == EM_386 && rule.cfa.base == cpu.sp && path.height_at_unsure_call &&
         (int64_t{rule.cfa.offset} - *path.height_at_unsure_call) % kX86CallAlignment != 0;
}

bool is_in_frame(const Location& location) { return location.base == Location::kCfa && location.load; }

bool can_be_one_instruction(const UnwindRule& rule) {
  return rule.cfa.base != Location::kExpression &&
         (is_in_frame(rule.return_address) || !rule.return_address.load) &&
         std::ranges::all_of(rule.saved, is_in_frame, &SavedRegister::location);
}

// A return that does all that the rule says.
Instruction as_return(const Cpu& cpu, const UnwindRule& rule) {
  Instruction exit;
  exit.flow = Flow::kReturn;
  if (!rule.return_address.load) exit.add(cpu.pc, rule.return_address.base, 0);
  exit.add(cpu.sp, rule.cfa.base, rule.cfa.offset);
  if (rule.return_address.load) exit.transfer(true, cpu.pc, cpu.sp, rule.return_address.offset);
  for (const auto& [slot, location] : rule.saved) exit.transfer(true, slot, cpu.sp, location.offset);
  return exit;
}

}  // namespace

std::optional<UnwindRule> RuleFromReturn::rule_at(uint64_t address, Budget& budget) {
  for (PathWalk walk = callees_.walk_from(address, budget); !walk.is_done(); walk.advance()) {
    if (walk.path().is_doubtful) {
      walk.end_path();
    } else if (std::optional<UnwindRule> rule = rule_by_exit(walk)) {
      if (has_missed_a_pop(code_.cpu, walk.path(), *rule)) return std::nullopt;
      if (can_be_one_instruction(*rule)) rule_ids_[address] = rules_.intern(*rule);
      return rule;
    }
  }
  return std::nullopt;
}

std::optional<UnwindRule> RuleFromReturn::rule_by_exit(const PathWalk& walk) const {
  const Instruction& instruction = walk.instruction();
  const PathWalk::Path& path = walk.path();
  // After a call, only a real return shows that the path is still in the same function.
  if (const auto known = path.calls == 0 ? rule_ids_.find(path.address) : rule_ids_.end();
      known != rule_ids_.end())
    return rule_at_exit(code_, path.state, as_return(code_.cpu, rules_[known->second]));
  if (instruction.flow != Flow::kReturn && instruction.flow != Flow::kTailCall) return std::nullopt;
  // A call with no frame is rare. More likely it does not return, and this is the next function's end.
  if (code_.cpu.link == kNoSlot && path.state.is_as_at_last_call() && !path.is_last_call_sure)
    return std::nullopt;
  return rule_at_exit(code_, path.state, instruction);
}

size_t RuleFromReturn::memory() const {
  return rule_ids_.bucket_count() * 24 + rules_.memory() + size_t{rules_.size()} * 96;
}

}  // namespace opaline
