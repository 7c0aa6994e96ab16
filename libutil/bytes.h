#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace opaline {

// The integer at `bytes`, which need not be aligned.
template <typename T>
T load(const char* bytes, std::endian order = std::endian::native) {
  std::array<char, sizeof(T)> raw{};
  std::memcpy(raw.data(), bytes, sizeof(T));
  if (order != std::endian::native) std::ranges::reverse(raw);
  return std::bit_cast<T>(raw);
}

template <typename T>
void append_integer(std::string& out, T value, std::endian order) {
  auto raw = std::bit_cast<std::array<char, sizeof(T)>>(value);
  if (order != std::endian::native) std::ranges::reverse(raw);
  out.append(raw.data(), raw.size());
}

// Reads fields from untrusted bytes. Past the end it gives zeros, and `overran()` becomes true.
class ByteCursor {
 public:
  explicit ByteCursor(std::string_view bytes, std::endian order = std::endian::native)
      : rest_(bytes), order_(order) {}

  std::string_view take(uint64_t size) {
    if (size > rest_.size()) {
      overran_ = true;
      rest_ = {};
      return {};
    }
    const std::string_view taken(rest_.data(), size);
    rest_.remove_prefix(size);
    return taken;
  }

  template <typename T>
  T next() {
    const std::string_view bytes = take(sizeof(T));
    return bytes.empty() ? T{} : load<T>(bytes.data(), order_);
  }
  uint32_t u32() { return next<uint32_t>(); }
  uint64_t u64() { return next<uint64_t>(); }

  uint64_t uleb128() { return leb128(false); }
  // In two's complement.
  uint64_t sleb128() { return leb128(true); }

  // The text up to the next NUL, which stays unread.
  [[nodiscard]] std::string_view c_string() const { return rest_.substr(0, rest_.find('\0')); }
  [[nodiscard]] std::string_view rest() const { return rest_; }
  [[nodiscard]] std::endian order() const { return order_; }
  [[nodiscard]] bool overran() const { return overran_; }

 private:
  uint64_t leb128(bool is_signed) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const uint64_t byte = next<uint8_t>();
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return is_signed && byte >= 0x40 ? value | ~uint64_t{0x7f} << shift : value;
    }
    return value;
  }

  std::string_view rest_;
  std::endian order_;
  bool overran_ = false;
};

}  // namespace opaline
