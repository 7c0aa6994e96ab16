// A decoder for each instruction set. Any bytes give some instruction, with a size of at least 1.
#pragma once

#include "libimage/unwind/decoders/code_reader.h"
#include "libimage/unwind/decoders/instruction.h"

namespace opaline {

Instruction decode_x86_64(CodeReader& code, uint64_t address);
Instruction decode_i386(CodeReader& code, uint64_t address);
Instruction decode_aarch64(CodeReader& code, uint64_t address);
Instruction decode_riscv(CodeReader& code, uint64_t address);
// A branch and its delay slot are one instruction of 8 bytes.
Instruction decode_mips(CodeReader& code, uint64_t address);

// As in the CPU itself, an odd address or target is that of Thumb code.
inline constexpr uint64_t kThumbBit = 1;
Instruction decode_arm(CodeReader& code, uint64_t address);
// For an even address at which an instruction starts. Samples do not carry the status register.
bool looks_like_thumb(CodeReader& code, uint64_t address);
// Whether an instruction shortly before loads the word around `address`, which is then data.
bool is_arm_literal(CodeReader& code, uint64_t address);
bool is_thumb_second_half(CodeReader& code, uint64_t address);

}  // namespace opaline
