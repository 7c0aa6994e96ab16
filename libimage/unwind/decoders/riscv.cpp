// RV64, with compressed instructions.
#include "libimage/unwind/decoders/decoders.h"

namespace opaline {
namespace {

constexpr uint8_t kLink = 1;
constexpr uint8_t kSp = 2;
constexpr uint8_t kTailCallRegister = 6;
constexpr uint8_t kPc = 32;

enum Opcode : uint8_t {
  kLoad = 0x03,
  kImmediate = 0x13,
  kAuipc = 0x17,
  kImmediate32 = 0x1b,
  kStore = 0x23,
  kRegisters = 0x33,
  kLui = 0x37,
  kRegisters32 = 0x3b,
  kBranch = 0x63,
  kJalr = 0x67,
  kJal = 0x6f,
};

uint8_t slot_at(uint32_t word, unsigned low) {
  return bits(word, low, 5) == 0 ? kNoSlot : register_at(word, low, 5);
}

// A routine that links through another register saves registers for its caller, in a way that is not
// followed.
void jump_to(Instruction& out, uint8_t link, uint64_t target) {
  if (link == kNoSlot) return out.go(Flow::kJump, target);
  out.go(link == kLink ? Flow::kCall : Flow::kStop, target);
}

void jump_through(Instruction& out, uint8_t link, uint8_t source) {
  if (link == kLink) {
    out.flow = Flow::kIndirectCall;
  } else if (link == kTailCallRegister) {  // a PLT stub
    out.flow = Flow::kTailCall;
  } else if (source == kLink) {
    out.flow = Flow::kReturn;
    out.add(kPc, kLink, 0);
  } else {
    out.flow = Flow::kIndirectJump;
  }
}

// c.jr, c.mv, c.ebreak, c.jalr and c.add.
void decode_compressed_registers(Instruction& out, uint32_t half) {
  const uint8_t first = slot_at(half, 7);
  const uint8_t second = slot_at(half, 2);
  if (second != kNoSlot && has_bit(half, 12)) {
    out.add_register(first, first, second, 1);
  } else if (second != kNoSlot) {
    out.add(first, second, 0);
  } else if (first != kNoSlot) {
    jump_through(out, has_bit(half, 12) ? kLink : kNoSlot, first);
  } else {
    out.flow = Flow::kStop;
  }
}

void decode_compressed(Instruction& out, uint32_t half, uint64_t address) {
  const auto field = [&](unsigned low, unsigned count, unsigned place) {
    return bits(half, low, count) << place;
  };
  const uint8_t result = slot_at(half, 7);
  const auto short_result = static_cast<uint8_t>(8 + bits(half, 2, 3));
  const int32_t small = as_signed(field(12, 1, 5) | field(2, 5, 0), 6);
  out.size = 2;
  // The quadrant and the function, an octal digit each.
  switch (field(0, 2, 3) | half >> 13) {
    case 000:  // c.addi4spn
      if (half == 0) out.flow = Flow::kStop;
      return out.add(short_result, kSp,
                     as_signed(field(11, 2, 4) | field(7, 4, 6) | field(6, 1, 2) | field(5, 1, 3)));
    case 002:  // c.lw
    case 003:  // c.ld
      return out.forget(short_result);
    case 010:  // c.addi
    case 011:  // c.addiw
      if (result == kNoSlot) out.flow = Flow::kPadding;
      return out.add(result, result, small);
    case 012:  // c.li
      return out.set(result, small);
    case 013:  // c.lui, c.addi16sp
      if (result != kSp) return out.set(result, small * 4096);
      return out.add(
          kSp, kSp,
          as_signed(field(12, 1, 9) | field(6, 1, 4) | field(5, 1, 6) | field(3, 2, 7) | field(2, 1, 5), 10));
    case 015:  // c.j
      return out.go(
          Flow::kJump,
          displaced(address, as_signed(field(12, 1, 11) | field(11, 1, 4) | field(9, 2, 8) | field(8, 1, 10) |
                                           field(7, 1, 6) | field(6, 1, 7) | field(3, 3, 1) | field(2, 1, 5),
                                       12)));
    case 016:  // c.beqz
    case 017:  // c.bnez
      return out.go(Flow::kBranch,
                    displaced(address, as_signed(field(12, 1, 8) | field(10, 2, 3) | field(5, 2, 6) |
                                                     field(3, 2, 1) | field(2, 1, 5),
                                                 9)));
    case 020:  // c.slli
    case 022:  // c.lwsp
      return out.forget(result);
    case 023:  // c.ldsp
      return out.transfer(true, result, kSp, as_signed(field(12, 1, 5) | field(5, 2, 3) | field(2, 3, 6)));
    case 024:
      return decode_compressed_registers(out, half);
    case 027:  // c.sdsp
      return out.transfer(false, slot_at(half, 2), kSp, as_signed(field(10, 3, 3) | field(7, 3, 6)));
    default:
      return;
  }
}

void decode_full(Instruction& out, uint32_t word, uint64_t address) {
  constexpr uint32_t kDoubleWord = 3;
  const auto field = [&](unsigned low, unsigned count, unsigned place) {
    return bits(word, low, count) << place;
  };
  const uint8_t result = slot_at(word, 7);
  const uint8_t base = slot_at(word, 15);
  const uint32_t function = bits(word, 12, 3);
  const int32_t immediate = as_signed(word >> 20, 12);
  switch (bits(word, 0, 7)) {
    case kLoad:
      return function == kDoubleWord ? out.transfer(true, result, base, immediate) : out.forget(result);
    case kStore:
      return out.transfer(false, function == kDoubleWord ? slot_at(word, 20) : kNoSlot, base,
                          as_signed(field(25, 7, 5) | field(7, 5, 0), 12));
    case kImmediate:
    case kImmediate32:
      if (word == kImmediate) out.flow = Flow::kPadding;
      return function == 0 ? out.add(result, base, immediate) : out.forget(result);
    case kRegisters:
      if ((word & 0xbe007000) != 0) return out.forget(result);
      return out.add_register(result, base, slot_at(word, 20), has_bit(word, 30) ? -1 : 1);
    case kLui:
      return out.set(result, as_signed(word & 0xfffff000));
    case kAuipc:
    case kRegisters32:
      return out.forget(result);
    case kBranch:
      return out.go(
          Flow::kBranch,
          displaced(address,
                    as_signed(field(31, 1, 12) | field(25, 6, 5) | field(8, 4, 1) | field(7, 1, 11), 13)));
    case kJal:
      return jump_to(out, result,
                     displaced(address, as_signed(field(31, 1, 20) | field(21, 10, 1) | field(20, 1, 11) |
                                                      field(12, 8, 12),
                                                  21)));
    case kJalr:
      return jump_through(out, result, base);
    default:
      return;
  }
}

}  // namespace

Instruction decode_riscv(CodeReader& code, uint64_t address) {
  Instruction out;
  const uint32_t word = code.word(address);
  const uint32_t next = code.word(address + 4);
  if (bits(word, 0, 2) != 3) {
    decode_compressed(out, bits(word, 0, 16), address);
  } else if (bits(word, 0, 7) == kAuipc && bits(next, 0, 7) == kJalr &&
             slot_at(word, 7) == slot_at(next, 15)) {
    out.size = 8;  // the pair is a far call or jump
    jump_to(out, slot_at(next, 7),
            displaced(displaced(address, as_signed(word & 0xfffff000)), as_signed(next >> 20, 12)));
  } else {
    decode_full(out, word, address);
  }
  return out;
}

}  // namespace opaline
