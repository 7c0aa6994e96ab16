// ARM and Thumb, up to version 7.
#include <bit>

#include "libimage/unwind/decoders/decoders.h"

namespace opaline {
namespace {

constexpr uint8_t kIp = 12;
constexpr uint8_t kSp = 13;
constexpr uint8_t kLr = 14;
constexpr uint8_t kPc = 15;
constexpr uint32_t kAlways = 14;

Indexing indexing_of(bool is_before, bool updates) {
  if (!is_before) return Indexing::kUpdateAfter;
  return updates ? Indexing::kUpdateBefore : Indexing::kOffset;
}

void load_literal(Instruction& out, uint64_t pc, int32_t offset, uint8_t size) {
  out.target = displaced(pc & ~uint64_t{3}, offset);
  out.literal_size = size;
}

void transfer_list(Instruction& out, bool is_load, uint32_t list, uint8_t base, int32_t first) {
  const auto transfer = [&](uint8_t slot) {
    out.transfer(is_load, slot, base, first + 4 * std::popcount(bits(list, 0, slot)));
  };
  for (uint8_t slot = 0; slot <= kPc; ++slot) {
    if (has_bit(list, slot) && slot != base) transfer(slot);
  }
  if (has_bit(list, base)) transfer(base);
}

// LDM and STM, which have the same fields in both sets.
void decode_multiple(Instruction& out, uint32_t word) {
  const bool is_up = has_bit(word, 23);
  const uint8_t base = register_at(word, 16, 4);
  const int32_t size = 4 * std::popcount(bits(word, 0, 16));
  const int32_t first = (is_up ? 0 : -size) + (has_bit(word, 24) == is_up ? 4 : 0);
  transfer_list(out, has_bit(word, 20), bits(word, 0, 16), base, first);
  if (has_bit(word, 21)) out.add(base, base, is_up ? size : -size);
}

// VLDR, VPUSH and their kin, likewise.
void decode_vector_transfer(Instruction& out, uint32_t word, uint64_t pc) {
  const uint8_t base = register_at(word, 16, 4);
  const int32_t offset = with_sign(has_bit(word, 23), bits(word, 0, 8) * 4);
  if (has_bit(word, 21)) {
    out.add(base, base, offset);
  } else if (base == kPc && has_bit(word, 24)) {
    load_literal(out, pc, offset, has_bit(word, 8) ? 8 : 4);
  }
}

// VLD1, VST1 and their kin, likewise.
void decode_element_transfer(Instruction& out, uint32_t word) {
  if (bits(word, 0, 4) != kPc) out.forget(register_at(word, 16, 4));
}

void decode_arm_arithmetic(Instruction& out, uint32_t word) {
  enum Operation : uint8_t { kSub = 2, kAdd = 4, kMovw = 8, kMovt = 10, kMov = 13 };
  const uint32_t operation = bits(word, 21, 4);
  const uint8_t result = register_at(word, 12, 4);
  const uint8_t base = register_at(word, 16, 4);
  const bool is_immediate = has_bit(word, 25);
  const bool is_plain_register = !is_immediate && bits(word, 4, 8) == 0;
  const bool is_sum = operation == kAdd || operation == kSub;
  const uint32_t immediate = std::rotr(bits(word, 0, 8), as_signed(bits(word, 8, 4) * 2));
  if (operation / 4 == 2) {  // comparisons, and what is encoded in their gaps
    const uint32_t wide = bits(word, 16, 4) << 12 | bits(word, 0, 12);
    if (!is_immediate || has_bit(word, 20)) return;
    if (operation == kMovw) out.set(result, as_signed(wide));
    if (operation == kMovt) out.add(result, result, as_signed(wide << 16));
  } else if (is_sum && is_immediate) {
    out.add(result, base, with_sign(operation == kAdd, immediate));
  } else if (is_sum && is_plain_register) {
    out.add_register(result, base, register_at(word, 0, 4), operation == kAdd ? 1 : -1);
  } else if (operation == kMov && is_immediate) {
    out.set(result, as_signed(immediate));
  } else if (operation == kMov && is_plain_register) {
    out.add(result, register_at(word, 0, 4), 0);
  } else {
    out.forget(result);
  }
}

void decode_arm_body(Instruction& out, uint32_t word, uint64_t pc) {
  const uint32_t group = bits(word, 25, 3);
  const uint8_t data = register_at(word, 12, 4);
  const uint8_t base = register_at(word, 16, 4);
  const bool is_up = has_bit(word, 23);
  const bool is_load = has_bit(word, 20);
  const Indexing indexing = indexing_of(has_bit(word, 24), has_bit(word, 21));
  if (word == 0 || (word & 0x0ff000f0) == 0x07f000f0) {  // udf
    out.flow = Flow::kStop;
  } else if (word == 0xe320f000 || word == 0xe1a00000) {
    out.flow = Flow::kPadding;
  } else if ((word & 0x0ffffff0) == 0x012fff10) {  // bx
    out.add(kPc, register_at(word, 0, 4), 0);
  } else if ((word & 0x0ffffff0) == 0x012fff30) {  // blx
    out.flow = Flow::kIndirectCall;
  } else if ((word & 0x0e5000d0) == 0x004000d0) {  // ldrd, strd
    const int32_t offset = with_sign(is_up, bits(word, 8, 4) << 4 | bits(word, 0, 4));
    out.transfer(!has_bit(word, 5), {data, static_cast<uint8_t>(data | 1)}, 4, base, offset, indexing);
  } else if (group <= 1) {
    const bool is_product_or_narrow_transfer = group == 0 && (word & 0x90) == 0x90;
    if (!is_product_or_narrow_transfer) decode_arm_arithmetic(out, word);
  } else if (group == 2) {  // ldr, str
    const int32_t offset = with_sign(is_up, bits(word, 0, 12));
    out.transfer(is_load, {has_bit(word, 22) ? kNoSlot : data}, 4, base, offset, indexing);
    if (base == kPc) load_literal(out, pc, offset, 4);
  } else if (group == 3 && is_load && !has_bit(word, 4)) {
    out.forget(data);
  } else if (group == 4) {
    decode_multiple(out, word);
  } else if (group == 5) {
    out.go(has_bit(word, 24) ? Flow::kCall : Flow::kJump, displaced(pc, as_signed(word, 24) * 4));
  } else if (group == 6) {
    decode_vector_transfer(out, word, pc);
  }
}

// Whether the flags are the same for the next instruction, and nothing else leads to it.
bool continues_run(uint32_t word, uint32_t condition) {
  const bool sets_flags = bits(word, 26, 2) == 0 && has_bit(word, 20);
  return word >> 28 == condition && !sets_flags && bits(word, 25, 3) != 5;
}

// Instructions in a row with one condition run all or not at all, so only the first has a bypass.
uint8_t bypass_of(CodeReader& code, uint64_t address, uint32_t condition) {
  constexpr uint8_t kLongestRun = 64;
  if (condition == kAlways || continues_run(code.word(address - 4), condition)) return 0;
  uint8_t size = 4;
  while (size < kLongestRun && continues_run(code.word(address + size - 4), condition) &&
         code.word(address + size) >> 28 == condition)
    size += 4;
  return size;
}

void decode_arm_set(Instruction& out, CodeReader& code, uint64_t address) {
  const uint32_t word = code.word(address);
  const uint64_t pc = address + 8;
  if (word >> 28 <= kAlways) {
    decode_arm_body(out, word, pc);
    if (word != 0) out.bypass = bypass_of(code, address, word >> 28);
    if (word >> 12 == 0xe08ff) out.bypass = 4;  // add pc, pc, ...: its cases follow it
  } else if (bits(word, 25, 3) == 5) {          // blx
    out.go(Flow::kCall, displaced(pc, as_signed(word << 1 | bits(word, 24, 1), 25) * 2) | kThumbBit);
  } else if ((word & 0xff100000) == 0xf4000000) {
    decode_element_transfer(out, word);
  }
}

bool is_wide(uint32_t first_half) { return first_half >= 0xe800; }

uint8_t size_of_it_block(CodeReader& code, uint64_t address, uint32_t mask) {
  uint8_t size = 2;
  for (int left = 4 - std::countr_zero(mask); left > 0; --left)
    size += is_wide(code.half_word(address + size)) ? 4 : 2;
  return size;
}

// The instructions that reach all sixteen registers.
void decode_thumb_high(Instruction& out, uint32_t half, uint64_t pc) {
  const auto result = static_cast<uint8_t>(bits(half, 7, 1) << 3 | bits(half, 0, 3));
  const uint8_t source = register_at(half, 3, 4);
  const uint32_t operation = bits(half, 8, 2);
  if (half == 0x46c0) {
    out.flow = Flow::kPadding;
  } else if (half == 0x4778) {  // bx pc
    out.go(Flow::kJump, pc & ~uint64_t{3});
  } else if (operation == 0) {
    out.add_register(result, result, source, 1);
  } else if (operation == 2) {
    out.add(result, source, 0);
  } else if (operation == 3 && has_bit(half, 7)) {
    out.flow = Flow::kIndirectCall;
  } else if (operation == 3) {
    out.add(kPc, source, 0);
  }
}

void decode_thumb_narrow(Instruction& out, uint32_t half, uint64_t pc) {
  const uint8_t low = register_at(half, 0, 3);
  const uint8_t high = register_at(half, 8, 3);
  const uint32_t byte = bits(half, 0, 8);
  if (half >> 8 == 0xde || half >> 8 == 0xbe) {  // udf, bkpt
    out.flow = Flow::kStop;
  } else if (half == 0xbf00) {
    out.flow = Flow::kPadding;
  } else if (half >> 10 == 0x07) {  // adds, subs
    out.add(low, register_at(half, 3, 3), with_sign(!has_bit(half, 9), bits(half, 6, 3)));
  } else if (half >> 11 == 0x04) {  // movs
    out.set(high, as_signed(byte));
  } else if (half >> 12 == 0x3) {  // adds, subs
    out.add(high, high, with_sign(!has_bit(half, 11), byte));
  } else if (half >> 10 == 0x11) {
    decode_thumb_high(out, half, pc);
  } else if (half >> 11 == 0x09) {
    out.forget(high);
    load_literal(out, pc, as_signed(byte * 4), 4);
  } else if (half >> 12 == 0x9) {  // ldr, str
    out.transfer(has_bit(half, 11), high, kSp, as_signed(byte * 4));
  } else if (half >> 11 == 0x15) {
    out.add(high, kSp, as_signed(byte * 4));
  } else if (half >> 8 == 0xb0) {
    out.add(kSp, kSp, with_sign(!has_bit(half, 7), bits(half, 0, 7) * 4));
  } else if ((half & 0xf500) == 0xb100) {  // cbz, cbnz
    out.go(Flow::kBranch, (pc + (bits(half, 9, 1) << 6 | bits(half, 3, 5) << 1)) | kThumbBit);
  } else if (half >> 9 == 0x5a) {  // push
    decode_multiple(out, 0x092d0000 | byte | bits(half, 8, 1) << kLr);
  } else if (half >> 9 == 0x5e) {  // pop
    decode_multiple(out, 0x08bd0000 | byte | bits(half, 8, 1) << kPc);
  } else if (half >> 12 == 0xd && half >> 8 != 0xdf) {
    out.go(Flow::kBranch, displaced(pc, as_signed(half, 8) * 2) | kThumbBit);
  } else if (half >> 11 == 0x1c) {
    out.go(Flow::kJump, displaced(pc, as_signed(half, 11) * 2) | kThumbBit);
  } else if (half >> 13 == 0 || half >> 11 == 0x0d) {  // shifts, sums of registers, ldr
    out.forget(low);
  }
}

void decode_thumb_branch(Instruction& out, uint32_t word, uint64_t pc) {
  const uint32_t sign = bits(word, 26, 1);
  const uint32_t j1 = bits(word, 13, 1);
  const uint32_t j2 = bits(word, 11, 1);
  const uint32_t far = sign << 23 | (j1 ^ sign ^ 1) << 22 | (j2 ^ sign ^ 1) << 21 | bits(word, 16, 10) << 11 |
                       bits(word, 0, 11);
  const uint32_t near = sign << 19 | j2 << 18 | j1 << 17 | bits(word, 16, 6) << 11 | bits(word, 0, 11);
  if (has_bit(word, 12)) {
    out.go(has_bit(word, 14) ? Flow::kCall : Flow::kJump, displaced(pc, as_signed(far, 24) * 2) | kThumbBit);
  } else if (has_bit(word, 14)) {
    out.go(Flow::kCall, displaced(pc & ~uint64_t{3}, as_signed(far, 24) * 2));
  } else if (bits(word, 22, 4) < kAlways) {
    out.go(Flow::kBranch, displaced(pc, as_signed(near, 20) * 2) | kThumbBit);
  } else if (word == 0xf3af8000) {
    out.flow = Flow::kPadding;
  } else if (word >> 20 == 0xf7f) {  // udf
    out.flow = Flow::kStop;
  }
}

uint32_t expand_thumb_immediate(uint32_t field) {
  constexpr std::array<uint32_t, 4> kRepeats = {1, 0x00010001, 0x01000100, 0x01010101};
  if (field < 0x400) return bits(field, 0, 8) * kRepeats[field >> 8];
  return std::rotr(0x80 | bits(field, 0, 7), as_signed(field >> 7));
}

void decode_thumb_arithmetic(Instruction& out, uint32_t word) {
  const uint8_t result = register_at(word, 8, 4);
  const uint8_t base = register_at(word, 16, 4);
  const uint32_t field = bits(word, 26, 1) << 11 | bits(word, 12, 3) << 8 | bits(word, 0, 8);
  const uint32_t operation = word & 0xfbe00000;
  const bool is_unshifted = (word & 0x70f0) == 0;
  if (result == kPc) return;  // a comparison
  if (operation == 0xf1000000 || operation == 0xf1a00000) {
    out.add(result, base, with_sign(operation == 0xf1000000, expand_thumb_immediate(field)));
  } else if (operation == 0xf2000000 || operation == 0xf2a00000) {
    out.add(result, base, with_sign(operation == 0xf2000000, field));
  } else if (operation == 0xf0400000 && base == kPc) {
    out.set(result, as_signed(expand_thumb_immediate(field)));
  } else if (operation == 0xf2400000) {  // movw
    out.set(result, as_signed(uint32_t{base} << 12 | field));
  } else if (operation == 0xf2c00000) {  // movt
    out.add(result, result, as_signed((uint32_t{base} << 12 | field) << 16));
  } else if ((operation == 0xeb000000 || operation == 0xeba00000) && is_unshifted) {
    out.add_register(result, base, register_at(word, 0, 4), operation == 0xeb000000 ? 1 : -1);
  } else if (operation == 0xea400000 && base == kPc && is_unshifted) {
    out.add(result, register_at(word, 0, 4), 0);
  } else {
    out.forget(result);
  }
}

void decode_thumb_word_transfer(Instruction& out, uint32_t word, uint64_t pc) {
  const uint8_t data = register_at(word, 12, 4);
  const uint8_t base = register_at(word, 16, 4);
  const bool is_load = has_bit(word, 20);
  if (base == kPc) {
    out.forget(data);
    load_literal(out, pc, with_sign(has_bit(word, 23), bits(word, 0, 12)), 4);
  } else if (has_bit(word, 23)) {
    out.transfer(is_load, data, base, as_signed(bits(word, 0, 12)));
  } else if (has_bit(word, 11)) {
    out.transfer(is_load, {data}, 4, base, with_sign(has_bit(word, 9), bits(word, 0, 8)),
                 indexing_of(has_bit(word, 10), has_bit(word, 8)));
  } else if (is_load) {
    out.forget(data);
  }
}

// `word` has the first half in its high bits.
void decode_thumb_wide(Instruction& out, uint32_t word, uint64_t pc) {
  if ((word & 0xfe400000) == 0xe8000000) {
    decode_multiple(out, word);
  } else if ((word & 0xfff0ffe0) == 0xe8d0f000) {  // tbb, tbh
    out.flow = Flow::kIndirectJump;
  } else if ((word & 0xfe400000) == 0xe8400000 && (word & 0x01200000) != 0) {  // ldrd, strd
    out.transfer(has_bit(word, 20), {register_at(word, 12, 4), register_at(word, 8, 4)}, 4,
                 register_at(word, 16, 4), with_sign(has_bit(word, 23), bits(word, 0, 8) * 4),
                 indexing_of(has_bit(word, 24), has_bit(word, 21)));
  } else if ((word & 0xf8008000) == 0xf0008000) {
    decode_thumb_branch(out, word, pc);
  } else if (word >> 25 == 0x75 || word >> 27 == 0x1e) {
    decode_thumb_arithmetic(out, word);
  } else if ((word & 0xff600000) == 0xf8400000) {
    decode_thumb_word_transfer(out, word, pc);
  } else if (word >> 25 == 0x76) {
    decode_vector_transfer(out, word, pc);
  } else if ((word & 0xff100000) == 0xf9000000) {
    decode_element_transfer(out, word);
  }
}

void decode_thumb_set(Instruction& out, CodeReader& code, uint64_t address) {
  const uint32_t half = code.half_word(address);
  if (is_wide(half)) return decode_thumb_wide(out, half << 16 | code.half_word(address + 2), address + 4);
  out.size = 2;
  if (half >> 8 == 0xbf && bits(half, 0, 4) != 0) {
    out.bypass = size_of_it_block(code, address, bits(half, 0, 4));
  } else if (code.word(address) == 0) {
    out.flow = Flow::kStop;
  } else {
    decode_thumb_narrow(out, half, address + 4);
  }
}

// Any instruction may write the program counter.
Flow flow_of_write(const Effect& write, const Instruction& instruction) {
  if (write.kind == Effect::Kind::kAdd && write.base == kLr) return Flow::kReturn;
  if (write.kind != Effect::Kind::kLoad) return Flow::kIndirectJump;
  if (write.base == kSp || instruction.effects().size() > 2) return Flow::kReturn;
  return write.base == kIp || write.base == kPc ? Flow::kTailCall : Flow::kIndirectJump;
}

// Negative for a word that speaks for ARM.
int evidence_of_thumb(uint32_t word, uint32_t previous) {
  const uint32_t top = word >> 24;
  const uint32_t condition = word >> 28;
  // Most ARM instructions are unconditional arithmetic and transfers. In Thumb those bits are a rare jump.
  if (top >= 0xe0 && top <= 0xe5) return -2;
  const bool is_short_branch = bits(word, 12, 16) == 0xa000 || bits(word, 12, 16) == 0xafff;
  if (is_short_branch) return -2;
  // Conditional instructions come in runs, but seldom with the conditions that Thumb's commonest ones spell.
  const bool is_in_run = condition == previous >> 28 && condition != 4 && condition != 6 && condition != 15;
  const bool may_be_arm = condition == kAlways || (top >= 0xf2 && top <= 0xf5) || word == 0 || is_in_run;
  const bool starts_wide = is_wide(bits(word, 0, 16)) && top != 0xf5;  // `pld` looks so too
  return (may_be_arm ? 0 : 1) + (starts_wide ? 1 : 0);
}

}  // namespace

Instruction decode_arm(CodeReader& code, uint64_t address) {
  constexpr uint32_t kMovLrPc = 0x01a0e00f;  // how ARMv4 calls through a register
  Instruction out;
  const bool is_thumb = (address & kThumbBit) != 0;
  if (is_thumb) {
    decode_thumb_set(out, code, address - kThumbBit);
  } else {
    decode_arm_set(out, code, address);
  }
  for (const Effect& effect : out.effects()) {
    if (effect.slot != kPc || effect.kind == Effect::Kind::kStore) continue;
    const bool is_call = !is_thumb && bits(code.word(address - 4), 0, 28) == kMovLrPc;
    out.flow = is_call ? Flow::kIndirectCall : flow_of_write(effect, out);
  }
  return out;
}

bool is_arm_literal(CodeReader& code, uint64_t address) {
  constexpr uint32_t kReach = 1024;
  constexpr uint32_t kSmallLiteral = 1 << 24;  // whose low half may spell anything
  const uint64_t data = address & ~uint64_t{3};
  for (uint32_t back = 4; back <= kReach; back += 4) {
    const uint32_t word = code.word(data - back);
    const auto is_thumb_load = [&](unsigned place) {
      return (word >> (8 * place) & 0xf8ff) == (0x4800 | (back - 4) / 4) && word >= kSmallLiteral &&
             !is_thumb_second_half(code, (data - back + place) | kThumbBit);
    };
    const bool is_arm_load = (word & 0x0fff0fff) == 0x059f0000 + back - 8;
    if ((address & kThumbBit) != 0 ? is_thumb_load(0) || is_thumb_load(2) : is_arm_load) return true;
  }
  return false;
}

bool is_thumb_second_half(CodeReader& code, uint64_t address) {
  constexpr uint32_t kNegativeLiteral = 0xfc00;  // the high half of a small one is at least this
  if ((address & kThumbBit) == 0) return false;
  const uint32_t before = code.half_word(address - kThumbBit - 2);
  return is_wide(before) && before < kNegativeLiteral && !is_wide(code.half_word(address - kThumbBit - 4));
}

bool looks_like_thumb(CodeReader& code, uint64_t address) {
  constexpr int kWordsAhead = 12;
  constexpr int kWordsBehind = 6;
  if (address % 4 != 0) return true;
  int votes = 0;
  for (int i = -kWordsBehind; i < kWordsAhead; ++i) {
    const uint64_t place = displaced(address, 4 * i);
    const int weight = i < 0 ? kWordsBehind + 1 + i : kWordsAhead - i;
    votes += weight * evidence_of_thumb(code.word(place), code.word(place - 4));
  }
  return votes > 0;
}

}  // namespace opaline
