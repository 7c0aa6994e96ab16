#pragma once

#include <string>
#include <string_view>

#include "libimage/elf/elf_file.h"
#include "libutil/bytes.h"
#include "libutil/interner.h"

namespace opaline {

// Reads a file's code by link-time address, and keeps some pages of it. All else reads as zeros.
class CodeReader {
 public:
  static constexpr size_t kWindow = 32;  // more than the longest instruction

  // `file` must outlive the reader.
  explicit CodeReader(const ElfFile& file);

  // kWindow bytes, which last until the next call.
  std::string_view bytes(uint64_t address) {
    if (page_.empty() || address / kPageSize != page_number_) turn_to(address / kPageSize);
    return page_.substr(address % kPageSize, kWindow);
  }
  uint32_t word(uint64_t address) { return load<uint32_t>(bytes(address).data(), order_); }
  uint32_t half_word(uint64_t address) { return load<uint16_t>(bytes(address).data(), order_); }

  [[nodiscard]] bool is_64_bit() const { return file_.is_64_bit(); }
  [[nodiscard]] size_t memory() const { return pages_.size() * (kPageSize + kWindow); }

 private:
  static constexpr uint64_t kPageSize = 4096;

  void turn_to(uint64_t page_number);

  const ElfFile& file_;
  std::endian order_;
  HashMap<uint64_t, std::string> pages_;
  uint64_t page_number_ = 0;
  std::string_view page_;
};

}  // namespace opaline
