#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "libimage/unwind/decoders/decoders.h"

namespace opaline {

// A CPU's decoder, and the habits of the code that runs on it.
struct InstructionSet {
  uint16_t machine = 0;
  Instruction (*decode)(CodeReader& code, uint64_t address) = nullptr;
  uint8_t alignment = 1;                    // of instructions
  uint64_t preserved = 0;                   // a bit for each register that a function leaves as it found it
  std::array<uint8_t, 2> frame_pointers{};  // what may hold the frame while the stack pointer varies
  std::span<const std::string_view>
      thread_exits{};  // what follows the call of a thread's function in `clone`

  [[nodiscard]] bool preserves(uint8_t slot) const {
    return slot < kRegisterSlots && (preserved >> slot & 1) != 0;
  }
};

// The instructions of one file. Addresses are those of the linker, and odd for Thumb code.
class Code {
 public:
  // Nothing for a CPU without a decoder. `file` must outlive the result.
  static std::optional<Code> of(const ElfFile& file);

  Instruction at(uint64_t address) { return set.decode(reader, address); }
  // Adds the Thumb bit where it belongs, to the address of an instruction.
  uint64_t with_mode(uint64_t address);
  [[nodiscard]] uint64_t without_mode(uint64_t address) const {
    return cpu.machine == EM_ARM ? address & ~kThumbBit : address;
  }
  // Whether the address is known to hold data.
  bool is_literal(uint64_t address) { return cpu.machine == EM_ARM && is_arm_literal(reader, address); }
  // Whether it seems to be in the middle of a Thumb instruction.
  bool is_second_half(uint64_t address) {
    return cpu.machine == EM_ARM && is_thumb_second_half(reader, address);
  }
  // Whether the instruction can be the first in a function to move the stack pointer.
  [[nodiscard]] bool may_open_frame(const Instruction& instruction) const;
  // The addresses of what may be calls that return to `return_address`, the likeliest first.
  std::vector<uint64_t> calls_before(uint64_t return_address);

  const ElfFile& file;
  const Cpu& cpu;
  const InstructionSet& set;
  CodeReader reader;
};

}  // namespace opaline
