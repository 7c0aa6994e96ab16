#include "libimage/unwind/unwind_rule.h"

#include <dwarf.h>
#include <elf.h>

#include <algorithm>

#include "libutil/bytes.h"
#include "libutil/interner.h"

namespace opaline {
namespace {

using Kind = UnwindRule::Kind;
using Word = std::optional<uint64_t>;

Word apply_binary(uint8_t atom, uint64_t a, uint64_t b) {
  switch (atom) {
    case DW_OP_plus:
      return a + b;
    case DW_OP_minus:
      return a - b;
    case DW_OP_mul:
      return a * b;
    case DW_OP_and:
      return a & b;
    case DW_OP_or:
      return a | b;
    case DW_OP_shl:
      return b < 64 ? a << b : 0;
    case DW_OP_shr:
      return b < 64 ? a >> b : 0;
    case DW_OP_ge:
      return static_cast<int64_t>(a) >= static_cast<int64_t>(b);
    default:
      return std::nullopt;
  }
}

// Works out the locations of one rule in one frame.
class Evaluator {
 public:
  Evaluator(const Cpu& cpu, const UnwindRule& rule, const StackCopy& stack, const Registers& registers)
      : cpu_(cpu), rule_(rule), stack_(stack), registers_(registers) {}

  bool find_cfa() {
    cfa_ = value_of(rule_.cfa);
    if (cfa_ || rule_.cfa.base != cpu_.sp || registers_.has(cpu_.sp) || !registers_.has(cpu_.fp))
      return cfa_.has_value();
    // After a frame pointer on AArch64 the stack pointer is unknown, but the frame pointer is the address at
    // which this function saved its caller's.
    const auto saved = std::ranges::find(rule_.saved, cpu_.fp, &SavedRegister::slot);
    if (saved == rule_.saved.end() || saved->location.base != Location::kCfa) return false;
    cfa_ = registers_.values[cpu_.fp] - static_cast<uint64_t>(int64_t{saved->location.offset});
    return true;
  }

  Word address_of(Location location) {
    if (location.base == Location::kExpression) return run(static_cast<size_t>(location.offset));
    const Word base = location.base == Location::kCfa ? cfa_ : register_value(location.base);
    return base ? Word(to_word(*base + static_cast<uint64_t>(int64_t{location.offset}))) : base;
  }

  Word value_of(Location location) {
    const Word address = address_of(location);
    return address && location.load ? read(*address) : address;
  }

  Word read(uint64_t address) {
    const uint64_t at = address - stack_.start;
    if (at >= stack_.bytes.size() || stack_.bytes.size() - at < cpu_.word_size) {
      left_copy_ = address >= stack_.start;
      return std::nullopt;
    }
    const char* const bytes = stack_.bytes.data() + at;
    return cpu_.word_size == 8 ? load<uint64_t>(bytes, stack_.order) : load<uint32_t>(bytes, stack_.order);
  }

  [[nodiscard]] uint64_t cfa() const { return cfa_.value_or(0); }
  [[nodiscard]] bool left_copy() const { return left_copy_; }

 private:
  [[nodiscard]] uint64_t to_word(uint64_t value) const {
    return cpu_.word_size == 8 ? value : static_cast<uint32_t>(value);
  }

  [[nodiscard]] Word register_value(uint64_t slot) const {
    return slot < kRegisterSlots && registers_.has(static_cast<uint8_t>(slot)) ? Word(registers_.values[slot])
                                                                               : std::nullopt;
  }

  // The value that an operation pushes, given the operands that it pops.
  Word apply(const Operation& operation, const auto& pop) {
    const auto plus = [](Word value, uint64_t addend) { return value ? Word(*value + addend) : value; };
    const uint8_t atom = operation.atom;
    if (atom >= DW_OP_lit0 && atom <= DW_OP_lit31) return atom - DW_OP_lit0;
    if (atom >= DW_OP_const1u && atom <= DW_OP_consts) return operation.number;
    if (atom >= DW_OP_breg0 && atom <= DW_OP_breg31)
      return plus(register_value(atom - DW_OP_breg0), operation.number);
    if (atom == DW_OP_bregx) return plus(register_value(operation.number), operation.number2);
    if (atom == DW_OP_call_frame_cfa) return cfa_;
    const Word top = pop();
    if (!top) return top;
    if (atom == DW_OP_plus_uconst) return *top + operation.number;
    if (atom == DW_OP_deref) return read(*top);
    const Word below = pop();
    return below ? apply_binary(atom, *below, *top) : below;
  }

  Word run(size_t start) {
    std::array<uint64_t, 8> values{};
    size_t depth = 0;
    const auto pop = [&] { return depth == 0 ? Word() : Word(values[--depth]); };
    for (size_t i = start; i < rule_.operations.size() && rule_.operations[i].atom != 0; ++i) {
      if (rule_.operations[i].atom == DW_OP_drop) {
        pop();
        continue;
      }
      const Word value = apply(rule_.operations[i], pop);
      if (!value || depth == values.size()) return std::nullopt;
      values[depth++] = to_word(*value);
    }
    return pop();
  }

  const Cpu& cpu_;
  const UnwindRule& rule_;
  const StackCopy& stack_;
  const Registers& registers_;
  Word cfa_;
  bool left_copy_ = false;
};

StepResult explain_failure(const UnwindRule& rule, const StackCopy& stack, const Evaluator& evaluator) {
  // What is taken for a frame pointer and leads much further is hardly one.
  constexpr uint64_t kPlausibleStack = 1 << 20;
  if (rule.is_inferred) return evaluator.left_copy() ? StepResult::kPastCopy : StepResult::kNoRule;
  if (rule.kind != Kind::kFramePointer)
    return evaluator.left_copy() ? StepResult::kPastCopy : StepResult::kBadFrame;
  return evaluator.left_copy() && evaluator.cfa() - stack.start < kPlausibleStack ? StepResult::kPastCopy
                                                                                  : StepResult::kNoRule;
}

// Stacks grow down. Only a function that has its return address in a register may have no frame.
bool is_progress(const Cpu& cpu, const UnwindRule& rule, const Registers& registers, uint64_t cfa) {
  if (rule.kind == Kind::kSignal || !registers.has(cpu.sp)) return true;
  const uint64_t sp = registers.values[cpu.sp];
  if (rule.kind == Kind::kFramePointer)
    return (cfa & (cpu.word_size - 1U)) == 0 && cfa >= sp + uint64_t{2} * cpu.word_size;
  return cfa > sp || (cfa == sp && (cpu.link != kNoSlot || !rule.return_address.load));
}

// Nearly every frame of a 64-bit program has its CFA at a register plus an offset, and all else at the CFA
// plus an offset. Returns false, with nothing changed, for any other frame.
bool try_plain_step(const Cpu& cpu, const UnwindRule& rule, const StackCopy& stack, Registers& registers) {
  if (rule.plain_reach == 0 || cpu.word_size != 8 || stack.order != std::endian::native ||
      !registers.has(rule.cfa.base) || !registers.has(cpu.sp))
    return false;
  const uint64_t cfa = registers.values[rule.cfa.base] + static_cast<uint64_t>(int64_t{rule.cfa.offset});
  const uint64_t at = cfa - stack.start;
  if (at > stack.bytes.size() || at < rule.plain_reach || !is_progress(cpu, rule, registers, cfa))
    return false;
  const char* const frame = stack.bytes.data() + at;
  const auto return_address = load<uint64_t>(frame + rule.return_address.offset);
  if (return_address == 0) return false;
  for (const auto& [slot, location] : rule.saved)
    registers.set(slot, load<uint64_t>(frame + location.offset));
  registers.values[cpu.sp] = cfa;
  registers.values[cpu.pc] = return_address;
  if (cpu.link != kNoSlot) registers.forget(cpu.link);
  return true;
}

}  // namespace

void UnwindRule::find_plain_reach() {
  const auto is_plain = [&](const Location& location) {
    plain_reach = std::max(plain_reach, 0U - static_cast<uint32_t>(location.offset));
    return location.base == Location::kCfa && location.load && location.offset <= -8;
  };
  if ((kind != Kind::kCall && kind != Kind::kFramePointer) || cfa.load || !is_plain(return_address) ||
      !std::ranges::all_of(saved, is_plain, &SavedRegister::location))
    plain_reach = 0;
}

size_t UnwindRule::hash() const {
  size_t hash =
      hash_of(static_cast<uint64_t>(kind), cfa.base, static_cast<uint32_t>(cfa.offset), operations.size());
  for (const SavedRegister& entry : saved)
    hash = hash_of(hash, entry.slot, static_cast<uint32_t>(entry.location.offset));
  return hash;
}

UnwindRule entry_rule(const Cpu& cpu) {
  if (cpu.link != kNoSlot) return {Kind::kCall, {cpu.sp}, {cpu.link}};
  return {Kind::kCall, {cpu.sp, false, cpu.word_size}, {cpu.sp, true}};
}

UnwindRule frame_pointer_rule(const Cpu& cpu) {
  if (cpu.fp == kNoSlot) return {};
  UnwindRule rule{Kind::kFramePointer,
                  {cpu.fp, false, 2 * cpu.word_size},
                  {Location::kCfa, true, -cpu.word_size},
                  {{cpu.fp, {Location::kCfa, true, -2 * cpu.word_size}}}};
  if (cpu.machine != EM_AARCH64) rule.find_plain_reach();  // there a step loses the stack pointer
  return rule;
}

UnwindRule signal_return_rule(const Cpu& cpu) {
  UnwindRule rule{Kind::kSignal};
  Location location{cpu.sp, true, cpu.signal_return.context_offset};
  for (const uint8_t slot : cpu.signal_return.slots) {
    if (slot == cpu.sp) {
      rule.cfa = location;
    } else if (slot == cpu.pc) {
      rule.return_address = location;
    } else {
      rule.saved.push_back({slot, location});
    }
    location.offset += cpu.word_size;
  }
  return rule;
}

StepResult step_to_caller(const Cpu& cpu, const UnwindRule& rule, const StackCopy& stack,
                          Registers& registers) {
  if (try_plain_step(cpu, rule, stack, registers)) return StepResult::kMoved;
  if (rule.kind == Kind::kUnknown) return StepResult::kNoRule;
  if (rule.kind == Kind::kOutermost) return StepResult::kOutermost;
  Evaluator evaluator(cpu, rule, stack, registers);
  const Word return_address = evaluator.find_cfa() ? evaluator.value_of(rule.return_address) : std::nullopt;
  if (!return_address || !is_progress(cpu, rule, registers, evaluator.cfa()))
    return explain_failure(rule, stack, evaluator);
  if (*return_address == 0)
    return rule.kind == Kind::kCall && !rule.is_inferred ? StepResult::kOutermost
                                                         : explain_failure(rule, stack, evaluator);

  // Locations refer to this frame's registers, so none may change before all are read.
  std::array<uint64_t, kRegisterSlots> restored;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  uint64_t changed = 0;
  uint64_t lost = 0;
  for (const auto& [slot, location] : rule.saved) {
    Word value = evaluator.address_of(location);
    // Below the stack pointer, an epilogue has already restored the register.
    if (value && location.load && *value < stack.start) continue;
    if (value && location.load) value = evaluator.read(*value);
    restored[slot] = value.value_or(0);
    (value ? changed : lost) |= uint64_t{1} << slot;
  }
  registers.set(cpu.sp, evaluator.cfa());
  for (; changed != 0; changed &= changed - 1) {
    const auto slot = static_cast<uint8_t>(std::countr_zero(changed));
    registers.set(slot, restored[slot]);
  }
  registers.known &= ~lost;
  registers.set(cpu.pc, *return_address);
  if (rule.kind != Kind::kSignal && cpu.link != kNoSlot) registers.forget(cpu.link);
  // There the pair can lie anywhere in the frame.
  if (rule.kind == Kind::kFramePointer && cpu.machine == EM_AARCH64) registers.forget(cpu.sp);
  return StepResult::kMoved;
}

}  // namespace opaline
