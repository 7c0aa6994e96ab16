// What an instruction of any CPU does to the flow of control, and to the registers and stack words that
// unwinding depends on.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "libimage/elf/cpu.h"

namespace opaline {

enum class Flow : uint8_t {
  kStop,     // a trap, or no instruction at all
  kNext,     // goes on to the next instruction
  kPadding,  // likewise, and does nothing else
  kJump,
  kBranch,  // to the target or to the next instruction
  kCall,
  kIndirectCall,
  kIndirectJump,  // a switch or a tail call
  kTailCall,      // to an unknown function, as from a PLT stub
  kReturn,        // its effects put the return address in the program counter
};

// Registers are given by slot. A `base` of kNoSlot stands for zero.
struct Effect {
  enum class Kind : uint8_t {
    kAdd,          // slot = base + amount
    kAddRegister,  // slot = base + other * amount
    kLoad,         // slot = the word at base + amount
    kStore,        // the word at base + amount = slot
    kForget,       // slot = something else
  };

  Kind kind = Kind::kForget;
  uint8_t slot = kNoSlot;
  uint8_t base = kNoSlot;
  uint8_t other = kNoSlot;
  int32_t amount = 0;
};

// How a load or store uses its offset.
enum class Indexing : uint8_t { kOffset, kUpdateBefore, kUpdateAfter };

// A decoder must report every write to the stack pointer. Other writes may be left out: code restores
// whatever it changes of its caller's registers, and that is seen.
class Instruction {
 public:
  Flow flow = Flow::kNext;
  uint8_t size = 4;
  // For an instruction that ARM may skip, how far it is to the one that then runs. Otherwise 0.
  uint8_t bypass = 0;
  // How many bytes of data it loads from among the code, at `target`.
  uint8_t literal_size = 0;
  uint16_t arguments_popped = 0;  // in bytes, by a return on i386
  uint64_t target = 0;

  [[nodiscard]] std::span<const Effect> effects() const { return std::span(effects_).first(count_); }
  [[nodiscard]] bool is_call() const { return flow == Flow::kCall || flow == Flow::kIndirectCall; }
  [[nodiscard]] std::optional<uint64_t> callee() const {
    return flow == Flow::kCall ? std::optional(target) : std::nullopt;
  }

  void go(Flow how, uint64_t where) {
    flow = how;
    target = where;
  }
  void add(uint8_t slot, uint8_t base, int32_t amount) {
    append({Effect::Kind::kAdd, slot, base, kNoSlot, amount});
  }
  void add_register(uint8_t slot, uint8_t base, uint8_t other, int32_t factor) {
    append({Effect::Kind::kAddRegister, slot, base, other, factor});
  }
  void set(uint8_t slot, int32_t constant) { add(slot, kNoSlot, constant); }
  void forget(uint8_t slot) { append({Effect::Kind::kForget, slot}); }
  void transfer(bool is_load, uint8_t slot, uint8_t base, int32_t offset) {
    append({is_load ? Effect::Kind::kLoad : Effect::Kind::kStore, slot, base, kNoSlot, offset});
  }
  // Loads or stores `slots` at consecutive words.
  void transfer(bool is_load, std::initializer_list<uint8_t> slots, int32_t word_size, uint8_t base,
                int32_t offset, Indexing indexing) {
    int32_t place = indexing == Indexing::kUpdateAfter ? 0 : offset;
    for (const uint8_t slot : slots) {
      transfer(is_load, slot, base, place);
      place += word_size;
    }
    if (indexing != Indexing::kOffset) add(base, base, offset);
  }

 private:
  void append(const Effect& effect) {
    if (effect.slot != kNoSlot || effect.kind == Effect::Kind::kStore) effects_.at(count_++) = effect;
  }

  uint8_t count_ = 0;
  std::array<Effect, 17> effects_;  // ARM moves up to 16 registers, and then their base
};

// `count` bits of `word`, from bit `low` up.
constexpr uint32_t bits(uint32_t word, unsigned low, unsigned count) {
  return word >> low & ((1U << count) - 1);
}
constexpr bool has_bit(uint32_t word, unsigned bit) { return bits(word, bit, 1) != 0; }
constexpr uint8_t register_at(uint32_t word, unsigned low, unsigned count) {
  return static_cast<uint8_t>(bits(word, low, count));
}
// The low `count` bits, in two's complement.
constexpr int32_t as_signed(uint32_t value, unsigned count = 32) {
  return static_cast<int32_t>(value << (32 - count)) >> (32 - count);
}
constexpr int32_t with_sign(bool is_positive, uint32_t value) {
  return as_signed(is_positive ? value : 0 - value);
}
constexpr uint64_t displaced(uint64_t address, int32_t distance) {
  return address + static_cast<uint64_t>(int64_t{distance});
}

}  // namespace opaline
