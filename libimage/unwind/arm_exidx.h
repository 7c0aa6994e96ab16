#pragma once

#include <optional>
#include <span>

#include "libimage/elf/elf_file.h"
#include "libimage/unwind/unwind_rule.h"

namespace opaline {

// The rule in `.ARM.exidx` for `address`. It holds at calls, but not in a prologue or epilogue.
std::optional<UnwindRule> exidx_rule_at(const ElfFile& file, uint64_t address);

// The rule that a list of the exception ABI's unwinding instructions amounts to.
std::optional<UnwindRule> decode_exidx_instructions(std::span<const uint8_t> instructions);

// Follows ARM stack operations by symbol, and so builds a rule.
class ArmRuleBuilder {
 public:
  static constexpr uint8_t kSp = 13;
  static constexpr uint8_t kLr = 14;
  static constexpr uint8_t kPc = 15;

  void move(int32_t bytes) { top_.offset += bytes; }
  void switch_to(uint8_t slot) { top_ = {slot}; }
  // `registers` has a bit for each.
  void pop(uint32_t registers);

  [[nodiscard]] int32_t moved() const { return top_.offset; }
  [[nodiscard]] bool has_popped(uint8_t slot) const { return (popped_ >> slot & 1) != 0; }
  [[nodiscard]] UnwindRule finish() const;

 private:
  Location top_{kSp};
  uint32_t popped_ = 0;
  std::array<Location, 16> places_{};
};

}  // namespace opaline
