// MIPS32 and MIPS64, before release 6.
#include "libimage/unwind/decoders/decoders.h"

namespace opaline {
namespace {

constexpr uint8_t kCallRegister = 25;  // position-independent functions are entered through it
constexpr uint8_t kLink = 31;
constexpr uint8_t kPc = 32;

enum Opcode : uint8_t {
  kSpecial = 0,
  kRegimm = 1,
  kJ = 2,
  kJal = 3,
  kBeq = 4,
  kAddiu = 9,
  kOri = 13,
  kLui = 15,
  kCop1 = 17,
  kDaddiu = 25,
  kLw = 35,
  kSw = 43,
  kLd = 55,
  kSd = 63,
};
enum Function : uint8_t {
  kJr = 8,
  kJalr = 9,
  kBreak = 13,
  kAddu = 33,
  kSubu = 35,
  kOr = 37,
  kDaddu = 45,
  kDsubu = 47
};

uint8_t slot_at(uint32_t word, unsigned low) {
  return bits(word, low, 5) == 0 ? kNoSlot : register_at(word, low, 5);
}

void decode_special(Instruction& out, uint32_t word) {
  const uint32_t function = bits(word, 0, 6);
  const uint8_t result = slot_at(word, 11);
  const bool is_sum = function == kAddu || function == kDaddu;
  if ((is_sum || function == kOr) && slot_at(word, 16) == kNoSlot) {
    out.add(result, slot_at(word, 21), 0);
  } else if (is_sum || function == kSubu || function == kDsubu) {
    out.add_register(result, slot_at(word, 21), slot_at(word, 16), is_sum ? 1 : -1);
  } else if (function < kJr || (function >= 32 && function < 48) || function >= 56) {  // shifts and logic
    out.forget(result);
  }
}

void decode_data(Instruction& out, uint32_t word, bool is_64_bit) {
  const uint32_t opcode = word >> 26;
  const uint8_t base = slot_at(word, 21);
  const uint8_t data = slot_at(word, 16);
  const bool is_load = opcode == (is_64_bit ? kLd : kLw);
  if (opcode == kSpecial) {
    decode_special(out, word);
  } else if (opcode == kAddiu || opcode == kDaddiu) {
    out.add(data, base, as_signed(word, 16));
  } else if (opcode == kOri && (base == kNoSlot || base == data)) {  // the low half of a constant
    out.add(data, base, as_signed(bits(word, 0, 16)));
  } else if (opcode == kLui) {
    out.set(data, as_signed(word << 16));
  } else if (is_load || opcode == (is_64_bit ? kSd : kSw)) {
    out.transfer(is_load, data, base, as_signed(word, 16));
  } else if (opcode >> 3 == 1 || opcode >> 3 == 4) {  // other arithmetic and loads
    out.forget(data);
  }
}

void decode_flow(Instruction& out, uint32_t word, uint64_t address) {
  const uint32_t opcode = word >> 26;
  const uint8_t source = slot_at(word, 21);
  const uint64_t target = displaced(address + 4, as_signed(word, 16) * 4);
  if (opcode == kSpecial && bits(word, 0, 6) == kJalr) {
    out.flow = Flow::kIndirectCall;
  } else if (opcode == kSpecial && bits(word, 0, 6) == kJr && source == kLink) {
    out.flow = Flow::kReturn;
    out.add(kPc, kLink, 0);
  } else if (opcode == kSpecial && bits(word, 0, 6) == kJr) {
    out.flow = source == kCallRegister ? Flow::kTailCall : Flow::kIndirectJump;
  } else if (opcode == kJ || opcode == kJal) {
    out.go(opcode == kJ ? Flow::kJump : Flow::kCall, (address + 4) >> 28 << 28 | bits(word, 0, 26) << 2);
  } else if (opcode == kRegimm && bits(word, 18, 3) == 4) {  // bal and its kin
    const bool only_reads_pc = target == address + 8 || bits(word, 16, 10) == 0x10;
    out.go(only_reads_pc ? Flow::kJump : Flow::kCall, only_reads_pc ? address + 8 : target);
    if (only_reads_pc) out.forget(kLink);
  } else if (word >> 16 == kBeq << 10 || word >> 16 == (kRegimm << 10 | 1)) {  // on a condition that holds
    out.go(Flow::kJump, target);
  } else if ((opcode & 0x2c) == kBeq || (opcode == kRegimm && bits(word, 18, 3) == 0) ||
             (opcode == kCop1 && source == 8)) {
    out.go(Flow::kBranch, target);
  }
}

}  // namespace

Instruction decode_mips(CodeReader& code, uint64_t address) {
  Instruction out;
  const uint32_t word = code.word(address);
  decode_flow(out, word, address);
  if (out.flow != Flow::kNext) {
    out.size = 8;
    decode_data(out, code.word(address + 4), code.is_64_bit());
  } else if (word == 0) {
    out.flow = Flow::kPadding;
  } else if (word >> 26 == kSpecial && bits(word, 0, 6) == kBreak) {
    out.flow = Flow::kStop;
  } else {
    decode_data(out, word, code.is_64_bit());
  }
  return out;
}

}  // namespace opaline
