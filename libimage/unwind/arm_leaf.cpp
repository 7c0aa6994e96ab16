#include "libimage/unwind/arm_leaf.h"

#include "libimage/unwind/arm_exidx.h"
#include "libutil/bytes.h"

namespace opaline {
namespace {

constexpr uint32_t kLrBit = 1U << ArmRuleBuilder::kLr;

// What an instruction does to the stack or to the flow of control. Conditional returns count as taken,
// and conditional branches as not taken: the stack must be right on either path.
struct Effect {
  enum class Kind : uint8_t { kNone, kPush, kPop, kMove, kReturn, kJump, kLeave };
  Kind kind = Kind::kNone;
  int32_t operand = 0;  // a register list, or bytes
  size_t size = 4;
};
using enum Effect::Kind;

Effect effect(Effect::Kind kind, uint32_t operand = 0) { return {kind, static_cast<int32_t>(operand)}; }

// Instructions whose low 28 bits are the same in both sets.
Effect decode_shared(uint32_t word) {
  if ((word & 0x0fff0000) == 0x092d0000) return effect(kPush, word & 0xffff);
  if ((word & 0x0fff0000) == 0x08bd0000) return effect(kPop, word & 0xffff);
  if ((word & 0x0fbf0e00) == 0x0d2d0a00) return effect(kMove, -(word & 0xff) * 4);
  if ((word & 0x0fbf0e00) == 0x0cbd0a00) return effect(kMove, (word & 0xff) * 4);
  return {};
}

Effect decode_arm(uint32_t word) {
  const uint32_t immediate = std::rotr(word & 0xff, static_cast<int>(word >> 8 & 15) * 2);
  const uint32_t destination = word >> 12 & 15;
  if ((word & 0x0fff0fff) == 0x052d0004) return effect(kPush, 1U << destination);
  if ((word & 0x0fff0fff) == 0x049d0004) return effect(kPop, 1U << destination);
  if ((word & 0x0ffff000) == 0x024dd000) return effect(kMove, -immediate);
  if ((word & 0x0ffff000) == 0x028dd000) return effect(kMove, immediate);
  if ((word & 0x0fffffff) == 0x012fff1e) return effect(kReturn);
  const bool branches = (word & 0x0e000000) == 0x0a000000 && (word >> 28 >= 14 || (word & 1U << 24) != 0);
  const bool sets_sp_or_pc =
      (word & 0x08000000) == 0 && (destination == 13 || destination == 15) && word >> 28 != 15;
  return branches || sets_sp_or_pc ? effect(kLeave) : decode_shared(word);
}

Effect decode_thumb16(uint32_t half) {
  if ((half & 0xfe00) == 0xb400) return effect(kPush, (half & 0xff) | (half & 0x100) << 6);
  if ((half & 0xfe00) == 0xbc00) return effect(kPop, (half & 0xff) | (half & 0x100) << 7);
  if ((half & 0xff00) == 0xb000)
    return effect(kMove, (half & 0x80) != 0 ? -(half & 0x7f) * 4 : (half & 0x7f) * 4);
  if (half == 0x4770) return effect(kReturn);
  if ((half & 0xf800) == 0xe000) return effect(kJump, (((half & 0x7ff) ^ 0x400) - 0x400) * 2 + 4);
  const bool sets_sp_or_pc = (half & 0xfd85) == 0x4485;
  return (half & 0xff00) == 0x4700 || (half & 0xff00) == 0xde00 || sets_sp_or_pc ? effect(kLeave) : Effect();
}

Effect decode_thumb32(uint32_t word) {
  const uint32_t plain = (word >> 26 & 1) << 11 | (word >> 12 & 7) << 8 | (word & 0xff);
  const uint32_t rotated =
      plain < 0x400 ? plain & 0xff : std::rotr(0x80 | (plain & 0x7f), static_cast<int>(plain >> 7));
  switch (word & 0xfbff8f00) {
    case 0xf1ad0d00:
      return effect(kMove, -rotated);
    case 0xf2ad0d00:
      return effect(kMove, -plain);
    case 0xf10d0d00:
      return effect(kMove, rotated);
    case 0xf20d0d00:
      return effect(kMove, plain);
    default:
      break;
  }
  if ((word & 0xffff0fff) == 0xf84d0d04) return effect(kPush, 1U << (word >> 12 & 15));
  if ((word & 0xffff0fff) == 0xf85d0b04) return effect(kPop, 1U << (word >> 12 & 15));
  const bool branches = (word & 0xf8008000) == 0xf0008000 && (word & 0x5000) != 0;
  const bool is_table_branch = (word & 0xfff0ffe0) == 0xe8d0f000 || (word & 0xff70f000) == 0xf850f000;
  if (branches || is_table_branch) return effect(kLeave);
  return word >> 28 == 14 ? decode_shared(word) : Effect();
}

Effect decode(std::string_view code, size_t at, bool is_thumb) {
  if (at >= code.size() || code.size() - at < 4) return effect(kLeave);
  const auto word = load<uint32_t>(&code[at], std::endian::little);
  if (!is_thumb) return decode_arm(word);
  if ((word & 0xffff) >= 0xe800) return decode_thumb32(std::rotl(word, 16));
  Effect narrow = decode_thumb16(word & 0xffff);
  narrow.size = 2;
  return narrow;
}

// Samples do not carry the status register. Most ARM instructions have the condition "always".
bool looks_like_thumb(std::string_view code, size_t position) {
  int votes = 0;
  for (size_t at = position; at + 4 <= std::min(code.size(), position + 32); at += 4) {
    votes += static_cast<uint8_t>(code[at + 3]) >> 4 == 14 ? -1 : 1;
  }
  return position % 4 != 0 || votes > 0;
}

std::optional<UnwindRule> shifted(std::optional<UnwindRule> rule, int32_t bytes) {
  const auto shift = [&](Location& location) {
    location.offset += location.base == ArmRuleBuilder::kSp ? bytes : 0;
  };
  if (rule) {
    shift(rule->cfa);
    shift(rule->return_address);
    for (SavedRegister& saved : rule->saved) shift(saved.location);
  }
  return rule;
}

// A function with variable arguments pushes those first. `moved` is what it has still to push of them.
UnwindRule before_prologue(const std::optional<UnwindRule>& body, int32_t moved) {
  ArmRuleBuilder builder;
  if (body && body->return_address.load && body->cfa.base == body->return_address.base) {
    builder.move(std::max(0, body->cfa.offset - body->return_address.offset - 4 + moved));
  }
  return builder.finish();
}

}  // namespace

std::optional<UnwindRule> arm_leaf_rule(std::string_view code, size_t position,
                                        std::optional<UnwindRule> body_rule) {
  constexpr int kMostInstructions = 48;
  if (body_rule && body_rule->kind == UnwindRule::Kind::kSignal) return body_rule;
  const bool is_thumb = looks_like_thumb(code, position);
  ArmRuleBuilder builder;
  // Between the epilogue and the jump of a tail call.
  const Effect previous = decode(code, position - 4, is_thumb);
  if (previous.kind == kPop && (previous.operand & kLrBit) != 0) return builder.finish();

  for (int i = 0; i < kMostInstructions && std::abs(builder.moved()) < 1 << 24; ++i) {
    const Effect next = decode(code, position, is_thumb);
    const auto registers = static_cast<uint32_t>(next.operand);
    position += next.kind == kJump ? static_cast<size_t>(next.operand) : next.size;
    if (next.kind == kPush && (registers & kLrBit) != 0) return before_prologue(body_rule, builder.moved());
    if (next.kind == kPush) builder.move(-4 * std::popcount(registers));
    if (next.kind == kMove) builder.move(next.operand % (1 << 24));
    if (next.kind == kPop) builder.pop(registers);
    if (next.kind == kReturn || builder.has_popped(ArmRuleBuilder::kPc)) return builder.finish();
    if (next.kind == kLeave) break;
  }
  return builder.has_popped(ArmRuleBuilder::kLr) ? builder.finish()
                                                 : shifted(std::move(body_rule), builder.moved());
}

}  // namespace opaline
