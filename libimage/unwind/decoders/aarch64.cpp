#include "libimage/unwind/decoders/decoders.h"

namespace opaline {
namespace {

constexpr uint8_t kLink = 30;
constexpr uint8_t kSp = 31;
constexpr uint8_t kPc = 32;

// For a field in which 31 is the zero register.
uint8_t data_register(uint32_t word, unsigned low) {
  return bits(word, low, 5) == kSp ? kNoSlot : register_at(word, low, 5);
}

void decode_branch(Instruction& out, uint32_t word, uint64_t address) {
  const uint8_t source = register_at(word, 5, 5);
  if (bits(word, 26, 5) == 0x05) {
    out.go(has_bit(word, 31) ? Flow::kCall : Flow::kJump, displaced(address, as_signed(word, 26) * 4));
  } else if (word >> 24 == 0x54 || bits(word, 25, 6) == 0x1a) {  // b.cond, cbz
    out.go(Flow::kBranch, displaced(address, as_signed(word >> 5, 19) * 4));
  } else if (bits(word, 25, 6) == 0x1b) {  // tbz
    out.go(Flow::kBranch, displaced(address, as_signed(word >> 5, 14) * 4));
  } else if (word >> 25 == 0x6b && bits(word, 21, 3) == 1) {
    out.flow = Flow::kIndirectCall;
  } else if (word >> 25 == 0x6b && (bits(word, 21, 3) == 2 || source == kLink)) {
    out.flow = Flow::kReturn;
    out.add(kPc, source == kSp ? kLink : source, 0);  // `retaa` names no register
  } else if (word >> 25 == 0x6b) {
    out.flow = source == 17 ? Flow::kTailCall : Flow::kIndirectJump;
  } else if (word == 0xd503201f) {
    out.flow = Flow::kPadding;
  } else if (word >> 24 == 0xd4 && bits(word, 21, 3) != 0) {  // brk, hlt
    out.flow = Flow::kStop;
  }
}

void decode_immediate(Instruction& out, uint32_t word) {
  const uint32_t operation = word >> 23;
  const uint32_t shift = bits(word, 21, 2) * 16;
  if (operation == 0x122 || operation == 0x1a2) {  // add, sub
    out.add(register_at(word, 0, 5), register_at(word, 5, 5),
            with_sign(operation == 0x122, bits(word, 10, 12) << (has_bit(word, 22) ? 12 : 0)));
  } else if (bits(operation, 0, 8) == 0xa5 && shift < 32) {  // movz
    out.set(data_register(word, 0), as_signed(bits(word, 5, 16) << shift));
  } else if (bits(operation, 0, 8) == 0xe5 && shift == 16) {  // movk, after movz
    out.add(data_register(word, 0), data_register(word, 0), as_signed(bits(word, 5, 16) << shift));
  } else {
    out.forget(operation == 0x124 ? register_at(word, 0, 5) : data_register(word, 0));  // `and` aligns stacks
  }
}

void decode_registers(Instruction& out, uint32_t word) {
  const bool is_extended_sum = (word & 0xbfe00000) == 0x8b200000;
  if ((word & 0xffe0ffe0) == 0xaa0003e0) {  // mov
    out.add(data_register(word, 0), data_register(word, 16), 0);
  } else if (is_extended_sum && bits(word, 10, 3) == 0) {
    out.add_register(register_at(word, 0, 5), register_at(word, 5, 5), data_register(word, 16),
                     has_bit(word, 30) ? -1 : 1);
  } else if (bits(word, 21, 8) != 0xd2) {  // `ccmp` has flags in that field
    out.forget(is_extended_sum ? register_at(word, 0, 5) : data_register(word, 0));
  }
}

void decode_transfer(Instruction& out, uint32_t word) {
  constexpr std::array kIndexings = {Indexing::kOffset, Indexing::kUpdateAfter, Indexing::kOffset,
                                     Indexing::kUpdateBefore};
  const uint8_t base = register_at(word, 5, 5);
  const bool is_vector = has_bit(word, 26);
  const bool is_load = has_bit(word, 22);
  if (bits(word, 27, 3) == 5) {  // ldp, stp
    const bool has_words = !is_vector && has_bit(word, 31);
    const int32_t size = 4 << (is_vector ? word >> 30 : word >> 31);
    out.transfer(
        is_load,
        {has_words ? data_register(word, 0) : kNoSlot, has_words ? data_register(word, 10) : kNoSlot}, size,
        base, as_signed(word >> 15, 7) * size, kIndexings[bits(word, 23, 2)]);
  } else if (word >> 23 == 0x1f2) {  // ldr, str with a scaled offset
    out.transfer(is_load, data_register(word, 0), base, as_signed(bits(word, 10, 12) * 8));
  } else if ((word & 0x3b200000) == 0x38000000) {
    out.transfer(is_load, {word >> 23 == 0x1f0 ? data_register(word, 0) : kNoSlot}, 8, base,
                 as_signed(word >> 12, 9), kIndexings[bits(word, 10, 2)]);
  } else if ((word & 0xbfbf0000) == 0x0c9f0000) {  // ld1, st1 and their kin, which step over their vectors
    constexpr std::array<int32_t, 16> kVectors = {4, 0, 4, 0, 3, 0, 3, 1, 2, 0, 2};
    out.add(base, base, kVectors[bits(word, 12, 4)] * (has_bit(word, 30) ? 16 : 8));
  } else if ((word & 0xbe800000) == 0x0c800000) {
    out.forget(base);
  }
}

}  // namespace

Instruction decode_aarch64(CodeReader& code, uint64_t address) {
  Instruction out;
  const uint32_t word = code.word(address);
  if (word >> 16 == 0) {  // udf
    out.flow = Flow::kStop;
  } else if (bits(word, 26, 3) == 5) {
    decode_branch(out, word, address);
  } else if (bits(word, 26, 3) == 4) {
    decode_immediate(out, word);
  } else if (bits(word, 25, 3) == 5) {
    decode_registers(out, word);
  } else if (has_bit(word, 27) && !has_bit(word, 25)) {
    decode_transfer(out, word);
  } else if ((word & 0xffa0f800) == 0x04205000) {  // addvl, addpl
    out.forget(register_at(word, 0, 5));
  }
  return out;
}

}  // namespace opaline
