// Compares the rules that are inferred from a file's instructions with those in its unwind tables.
#pragma once

#include <functional>
#include <string>

#include "libimage/elf/elf_file.h"
#include "libimage/unwind/unwind_rule.h"

namespace opaline {

enum class Verdict : uint8_t {
  kRight,
  // Counts from another register than the table does, and has everything at the same place in the frame.
  kOtherBase,
  kUnknown,
  kWrong,
};

struct Tally {
  std::array<uint64_t, 4> by_verdict{};

  [[nodiscard]] uint64_t total() const;
  [[nodiscard]] double percent(Verdict verdict) const;
};

struct Comparison {
  Tally instructions;
  Tally calls;
  uint64_t faulty_functions = 0;  // left out, since their tables cannot be right
};

struct Finding {
  uint64_t address = 0;
  CodePosition position{};
  Verdict verdict{};
  const UnwindRule& inferred;
  const UnwindRule& truth;
};

// `tables` is `binary`, or its debug file. For ARM it must have symbols, which tell code from data.
// Takes one function in `one_in`, always the same ones. Padding is left out, since it never runs.
Comparison compare_rules(const ElfFile& binary, const ElfFile& tables, uint32_t one_in,
                         const std::function<void(const Finding&)>& report = {});

}  // namespace opaline
