#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "libimage/symbols.h"
#include "libutil/compress.h"

namespace opaline {

// The address of `_stext`, from the first lines of kallsyms. 0 if addresses are hidden.
uint64_t read_kernel_text_start(int kallsyms);

// The kernel's and its modules' function names, kept compressed: as plain text they would be most of the
// collector's memory. Reading them takes some 40 ms, nearly all of it in the kernel.
class KernelSymbols {
 public:
  // Reads from the descriptor's position. With `modules` false it stops at the end of the kernel's own code.
  KernelSymbols(int kallsyms, bool modules);

  [[nodiscard]] uint64_t text_end() const { return text_end_; }

  // The functions that hold any of the sorted `addresses`. The module "" is the kernel itself.
  std::vector<NamedRange> functions_at(const std::string& module, std::span<const uint64_t> addresses);

 private:
  class Packer;
  struct Chunk {
    uint64_t start = 0;
    uint64_t end = 0;
    std::string packed;
  };

  std::map<std::string, std::vector<Chunk>> chunks_;
  uint64_t text_end_ = 0;
  Decompressor decompressor_;
};

}  // namespace opaline
