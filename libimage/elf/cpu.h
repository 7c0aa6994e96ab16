// What the unwinder needs to know about each kind of CPU.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <string_view>

namespace opaline {

class ElfFile;

// A register's slot is its DWARF number. Those with none, or a high one, follow the rest.
inline constexpr size_t kRegisterSlots = 34;
inline constexpr uint8_t kNoSlot = 0xff;

// The code that a signal handler returns to, for where it has no usable tables.
struct SignalReturn {
  std::string_view code;
  int32_t context_offset = 0;        // from the stack pointer to the saved registers
  std::span<const uint8_t> slots{};  // of the saved registers, a word each
};

struct Cpu {
  uint16_t machine = 0;  // as in ELF
  uint8_t word_size = 8;
  std::span<const uint8_t> slots{};  // by the kernel's number for the register in a sample
  uint8_t pc = kNoSlot;
  uint8_t sp = kNoSlot;
  uint8_t link = kNoSlot;  // none where a call pushes the return address
  // None where frame pointers do not lead to the usual pair of frame pointer and return address.
  uint8_t fp = kNoSlot;
  SignalReturn signal_return{};

  // The registers to ask the kernel for, as in `sample_regs_user`.
  [[nodiscard]] uint64_t sample_mask() const;
};

// Null for a CPU that the unwinder does not know.
const Cpu* find_cpu(uint16_t machine);
const Cpu* find_cpu(const ElfFile& file);
// By the name that `uname -m` gives. A 64-bit kernel can run 32-bit programs, and the other way round
// a name stands for its whole family.
const Cpu* find_cpu(std::string_view architecture, unsigned word_size);

struct Registers {
  std::array<uint64_t, kRegisterSlots> values{};
  uint64_t known = 0;  // a bit for each slot

  [[nodiscard]] bool has(uint8_t slot) const { return slot < kRegisterSlots && (known >> slot & 1) != 0; }
  void set(uint8_t slot, uint64_t value) {
    values[slot] = value;
    known |= uint64_t{1} << slot;
  }
  void forget(uint8_t slot) { known &= ~(uint64_t{1} << slot); }
};

// `sampled` has a value for each bit of `mask`.
Registers registers_from_sample(const Cpu& cpu, uint64_t mask, std::span<const uint64_t> sampled);

}  // namespace opaline
