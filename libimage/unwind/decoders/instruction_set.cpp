#include "libimage/unwind/decoders/instruction_set.h"

#include <algorithm>

namespace opaline {
namespace {

using namespace std::string_view_literals;

constexpr uint64_t slots(unsigned first, unsigned last) {
  return (uint64_t{2} << last) - (uint64_t{1} << first);
}

// Each makes the `exit` system call. glibc's `clone` has tables on all CPUs but ARM.
constexpr std::array kX86_64Exits = {"\x89\xc7\x31\xc0\xb0\x3c\x0f\x05"sv};
constexpr std::array kI386Exits = {"\x89\xc3\x31\xc0\x40\xcd\x80"sv};
constexpr std::array kArmExits = {"\x4f\xf0\x01\x07\0\xdf"sv, "\x01\x27\0\xdf"sv,
                                  "\x01\x70\xa0\xe3\0\0\0\xef"sv};
constexpr std::array kAarch64Exits = {"\xa8\x0b\x80\xd2\x01\0\0\xd4"sv};
constexpr std::array kRiscvExits = {"\x93\x08\xd0\x05\x73\0\0\0"sv};

constexpr std::array kSets = {
    InstructionSet{
        EM_X86_64, decode_x86_64, 1, slots(3, 3) | slots(6, 6) | slots(12, 15), {6, 6}, kX86_64Exits},
    InstructionSet{EM_386, decode_i386, 1, slots(3, 3) | slots(5, 7), {5, 5}, kI386Exits},
    InstructionSet{EM_ARM, decode_arm, 2, slots(4, 11), {7, 11}, kArmExits},
    InstructionSet{EM_AARCH64, decode_aarch64, 4, slots(19, 29), {29, 29}, kAarch64Exits},
    InstructionSet{EM_MIPS, decode_mips, 4, slots(16, 23) | slots(30, 30), {30, 30}},
    InstructionSet{EM_RISCV, decode_riscv, 2, slots(8, 9) | slots(18, 27), {8, 8}, kRiscvExits},
};

// Variants of a CPU whose instructions are encoded in another way.
bool has_other_encoding(const ElfFile& file) {
  constexpr uint32_t kMipsCompressed = 0x06000000;  // MIPS16 and microMIPS
  constexpr uint32_t kMipsRelease6 = 0x90000000;
  const uint32_t flags = file.header().e_flags;
  switch (file.header().e_machine) {
    case EM_MIPS:
      return (flags & kMipsCompressed) != 0 || flags >= kMipsRelease6;
    case EM_ARM:
      return file.byte_order() == std::endian::big && (flags & EF_ARM_BE8) == 0;
    case EM_RISCV:
      return !file.is_64_bit();
    default:
      return false;
  }
}

}  // namespace

std::optional<Code> Code::of(const ElfFile& file) {
  const Cpu* const cpu = find_cpu(file);
  const auto* const set = std::ranges::find(kSets, file.header().e_machine, &InstructionSet::machine);
  if (cpu == nullptr || set == kSets.end() || has_other_encoding(file)) return std::nullopt;
  return Code{file, *cpu, *set, CodeReader(file)};
}

uint64_t Code::with_mode(uint64_t address) {
  return cpu.machine == EM_ARM && looks_like_thumb(reader, address) ? address | kThumbBit : address;
}

bool Code::may_open_frame(const Instruction& instruction) const {
  const uint8_t sp = cpu.sp;
  const auto lowers_stack = [&](const Effect& effect) {
    return effect.kind == Effect::Kind::kAdd && effect.slot == sp && effect.base == sp && effect.amount < 0;
  };
  const auto pushes_argument = [&](const Effect& effect) {
    return cpu.link == kNoSlot && effect.kind == Effect::Kind::kStore && !set.preserves(effect.slot) &&
           effect.slot != 0;  // pushing RAX is a short way to align the stack
  };
  return std::ranges::any_of(instruction.effects(), lowers_stack) &&
         std::ranges::none_of(instruction.effects(), pushes_argument);
}

std::vector<uint64_t> Code::calls_before(uint64_t return_address) {
  constexpr uint64_t kLongestCall = 8;
  std::vector<uint64_t> calls;
  const auto try_call = [&](uint64_t address, uint64_t size) {
    const Instruction instruction = at(address);
    if (instruction.is_call() && instruction.size == size) calls.push_back(address);
  };
  if (return_address % set.alignment != 0) return calls;
  for (uint64_t size = set.alignment; size <= kLongestCall; size += set.alignment) {
    if (cpu.machine != EM_ARM) {
      try_call(return_address - size, size);
      continue;
    }
    try_call((return_address - size) | kThumbBit, size);
    if (return_address % 4 == 0 && size == 4) try_call(return_address - size, size);
  }
  // Other instructions of one ARM set often look like calls in the other.
  if (cpu.machine == EM_ARM && calls.size() > 1) {
    const uint64_t mode = with_mode(return_address - 4) & kThumbBit;
    std::erase_if(calls, [&](uint64_t call) { return (call & kThumbBit) != mode; });
  }
  // The last bytes of a direct call seldom are anything else, but may look like an indirect one.
  const auto direct = std::ranges::find(calls, Flow::kCall, [&](uint64_t call) { return at(call).flow; });
  if (direct != calls.end()) std::iter_swap(calls.begin(), direct);
  return calls;
}

}  // namespace opaline
