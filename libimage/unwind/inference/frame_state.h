// Runs instructions on symbols instead of numbers.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "libimage/unwind/decoders/instruction_set.h"

namespace opaline {

// A register's first value plus `offsets[0]`. Each load then takes the word there, and adds the next offset.
struct Value {
  // Roots that are not registers.
  static constexpr uint8_t kZero = 0xf0;
  static constexpr uint8_t kMovedStack = 0xf1;  // where the stack pointer went when aligned or by `alloca`
  static constexpr uint8_t kUsedLink = 0xf2;    // what a call leaves in the link register
  static constexpr uint8_t kUnknown = 0xff;

  uint8_t root = kUnknown;
  uint8_t loads = 0;
  std::array<int32_t, 3> offsets{};

  [[nodiscard]] bool is_known() const { return root < kRegisterSlots; }
  [[nodiscard]] Value plus(int32_t amount) const;
  // How far above `other` it is, if they differ by a constant.
  [[nodiscard]] std::optional<int32_t> distance_from(const Value& other) const;
  [[nodiscard]] Value loaded() const;
  // The inverse of `loaded`.
  [[nodiscard]] std::optional<Value> address() const;

  bool operator==(const Value&) const = default;
};

// The registers, and the words stored on the stack, in terms of what they were at some first instruction.
class FrameState {
 public:
  explicit FrameState(const Code& code);

  void run(const Instruction& instruction);
  void return_from_call(std::optional<int32_t> arguments_popped);
  void forget_stack_pointer() { set(cpu_->sp, {}); }

  [[nodiscard]] const Value& operator[](uint8_t slot) const { return registers_[slot]; }
  [[nodiscard]] const Value& sp() const { return registers_[cpu_->sp]; }
  // How far above the first stack pointer a register points.
  [[nodiscard]] std::optional<int32_t> height_of(uint8_t slot) const;
  // Likewise for the word that holds a register's first value, unless that was popped.
  [[nodiscard]] std::optional<int32_t> height_of_saved(uint8_t slot) const;
  // Whether the stack and the return address are as they were, like at a function's entry.
  [[nodiscard]] bool is_balanced() const;
  // Whether a second frame took the link register. Then the path has run off the end of a function, as after
  // a call that does not return.
  [[nodiscard]] bool has_left_function() const { return has_left_function_; }
  // Whether the stack pointer is where it was for the latest call.
  [[nodiscard]] bool is_as_at_last_call() const { return sp_at_call_ == sp(); }

 private:
  struct Word {
    Value address;
    Value value;
  };

  [[nodiscard]] Value value_of(uint8_t slot) const {
    return slot == kNoSlot ? Value{Value::kZero} : registers_[slot];
  }
  [[nodiscard]] Value sum(const Effect& effect) const;
  [[nodiscard]] Value load(const Value& address) const;
  void store(const Effect& effect);
  void set(uint8_t slot, const Value& value);

  const Cpu* cpu_;
  const InstructionSet* set_;
  std::array<Value, kRegisterSlots> registers_;
  std::vector<Word> stack_;  // in the order of their first store
  Value sp_at_call_;
  bool has_left_function_ = false;
};

}  // namespace opaline
