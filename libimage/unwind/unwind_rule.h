// How to get from a frame to its caller. This is the pure core of the unwinder: no files, no processes.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "libimage/elf/cpu.h"

namespace opaline {

enum class CodePosition : uint8_t {
  kInterrupted,  // the instruction was about to run
  kInCall,       // a return address less one
};

// base + offset, or the word on the stack at that address.
struct Location {
  static constexpr uint8_t kCfa = 0xf0;         // the caller's stack pointer
  static constexpr uint8_t kExpression = 0xf1;  // `offset` is where it starts in the rule's operations

  uint8_t base = kNoSlot;
  bool load = false;
  int32_t offset = 0;

  bool operator==(const Location&) const = default;
};

struct SavedRegister {
  uint8_t slot = kNoSlot;
  Location location;

  bool operator==(const SavedRegister&) const = default;
};

// One operation of a DWARF expression. An atom of 0 ends the expression.
struct Operation {
  uint8_t atom = 0;
  uint64_t number = 0;
  uint64_t number2 = 0;

  bool operator==(const Operation&) const = default;
};

struct UnwindRule {
  enum class Kind : uint8_t {
    kUnknown,
    kOutermost,
    kCall,
    kSignal,        // leads to an interrupted instruction, not to a return address
    kFramePointer,  // an assumption about generated code
  };

  Kind kind = Kind::kUnknown;
  Location cfa{};
  Location return_address{};
  std::vector<SavedRegister> saved{};  // other registers keep their values
  std::vector<Operation> operations{};
  // For the quick way: how far below the CFA the saved words lie, or 0 if they lie elsewhere too.
  uint32_t plain_reach = 0;
  // Worked out from instructions, so the return address that it gives must be checked.
  bool is_inferred = false;

  void find_plain_reach();
  bool operator==(const UnwindRule&) const = default;
  [[nodiscard]] size_t hash() const;
};

// At a function's first instruction.
UnwindRule entry_rule(const Cpu& cpu);
UnwindRule frame_pointer_rule(const Cpu& cpu);
UnwindRule signal_return_rule(const Cpu& cpu);

// The bytes that the kernel copied, from the sampled stack pointer up.
struct StackCopy {
  uint64_t start = 0;
  std::string_view bytes;
  std::endian order = std::endian::native;
};

enum class StepResult : uint8_t { kMoved, kOutermost, kNoRule, kPastCopy, kBadFrame };

// Turns `registers` into the caller's. The stack is untrusted, and nothing outside `stack.bytes` is read.
StepResult step_to_caller(const Cpu& cpu, const UnwindRule& rule, const StackCopy& stack,
                          Registers& registers);

}  // namespace opaline
