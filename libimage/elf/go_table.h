#pragma once

#include <optional>
#include <string>

#include "libimage/elf/elf_file.h"

namespace opaline {

struct SourceLine {
  std::string file;  // empty if unknown
  uint32_t line = 0;

  bool operator==(const SourceLine&) const = default;
};

struct GoFunction {
  uint64_t start = 0;
  uint64_t size = 0;
  std::string name;
  bool is_outermost = false;    // such as `runtime.goexit`. Go says this and the next since 1.17.
  bool switches_stack = false;  // it can set the stack pointer to anything

  // Where the table has the rest of it.
  uint32_t frame_sizes = 0;
  uint32_t files = 0;
  uint32_t lines = 0;
  uint32_t first_file = 0;
};

// The functions and lines that Go's runtime keeps for its tracebacks, and that `strip` leaves in place.
// Addresses are the linker's. The bytes are untrusted, and each call reads them from the file.
class GoTable {
 public:
  // Nullopt unless Go 1.2 or later built `file`, which must outlive the table.
  static std::optional<GoTable> open(const ElfFile& file);

  [[nodiscard]] std::optional<GoFunction> function_at(uint64_t address) const;
  // How far the stack pointer has moved since the function's first instruction.
  [[nodiscard]] std::optional<uint32_t> frame_size_at(const GoFunction& function, uint64_t address) const;
  [[nodiscard]] SourceLine line_at(uint64_t address) const;

 private:
  // By the first release of Go that wrote it.
  enum class Layout : uint8_t { k2, k16, k18, k20 };

  explicit GoTable(const ElfFile& file) : file_(&file) {}
  bool read_header(uint64_t address);
  [[nodiscard]] uint64_t find_text_start(uint64_t slot) const;
  [[nodiscard]] size_t index_field_size() const;
  [[nodiscard]] uint64_t index_field(uint64_t number) const;
  [[nodiscard]] std::string string_at(uint64_t address) const;
  [[nodiscard]] std::optional<uint32_t> value_at(uint32_t steps, uint64_t into_function) const;

  const ElfFile* file_;
  Layout layout_ = Layout::k2;
  uint8_t instruction_unit_ = 1;
  uint64_t function_count_ = 0;
  uint64_t text_start_ = 0;  // what the starts of functions count from

  // The addresses of the table's parts.
  uint64_t index_ = 0;  // pairs of a function's start and the place of its description
  uint64_t descriptions_ = 0;
  uint64_t names_ = 0;
  uint64_t file_list_ = 0;
  uint64_t file_names_ = 0;
  uint64_t steps_ = 0;
};

}  // namespace opaline
