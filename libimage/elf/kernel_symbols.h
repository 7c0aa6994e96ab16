#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "libimage/elf/symbols.h"

namespace opaline {

// The address of a symbol; quick for `_text` and `_stext`, which come early. 0 if addresses are hidden.
uint64_t find_kernel_symbol(int kallsyms, std::string_view name);

// The function names of a kernel and its modules.
class KernelSymbols {
 public:
  virtual ~KernelSymbols() = default;

  // At or after the end of the kernel's own code, and before any other code.
  [[nodiscard]] virtual uint64_t text_end() const = 0;
  // Whether it knows the modules that were loaded after it was made.
  [[nodiscard]] virtual bool is_live() const = 0;
  // The functions that hold any of the sorted `addresses`. The module "" is the kernel itself.
  virtual std::vector<NamedRange> functions_at(const std::string& module,
                                               std::span<const uint64_t> addresses) = 0;

  // Likewise, with both the question and the answer in offsets from `origin`.
  std::vector<NamedRange> functions_from(uint64_t origin, const std::string& module,
                                         std::span<const uint64_t> offsets);
};

// Reads kallsyms from the descriptor's position, which takes some 40 ms, nearly all of it in the kernel.
// With `modules` false it stops at the end of the kernel's own code.
std::unique_ptr<KernelSymbols> read_kallsyms(int kallsyms, bool modules);

}  // namespace opaline
