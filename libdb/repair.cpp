#include "libdb/repair.h"

#include "libutil/bytes.h"

namespace opaline::db {
namespace {

constexpr uint32_t kTopBit = uint32_t{1} << 31;

// The first says which bits of a byte have changed, and then the second says where.
struct Sums {
  uint8_t parity = 0;
  uint32_t weighted = 0;
};

Sums sums_of(std::string_view bytes) {
  Sums sums;
  uint32_t position = 0;
  for (const char byte : bytes) {
    ++position;
    sums.parity ^= static_cast<uint8_t>(byte);
    sums.weighted += position * static_cast<uint8_t>(byte);
  }
  return sums;
}

}  // namespace

std::string repair_code(std::string_view bytes) {
  const Sums sums = sums_of(bytes);
  std::string code(1, static_cast<char>(sums.parity));
  append_integer(code, sums.weighted | kTopBit, std::endian::little);
  return code;
}

std::optional<std::string> repair_one_byte(std::string_view damaged,
                                           const std::function<bool(std::string_view)>& is_intact) {
  if (damaged.size() < kRepairCodeSize) return std::nullopt;
  const std::string_view data = damaged.substr(0, damaged.size() - kRepairCodeSize);
  std::string bytes = std::string(data) + repair_code(data);
  if (is_intact(bytes)) return bytes;  // the code itself was hit

  const Sums found = sums_of(data);
  const auto flipped = static_cast<uint8_t>(found.parity ^ static_cast<uint8_t>(damaged[data.size()]));
  const auto stored = load<uint32_t>(&damaged[data.size() + 1], std::endian::little);
  bytes = damaged;
  for (uint32_t at = 0; at < data.size() && flipped != 0; ++at) {
    const uint32_t wrong = static_cast<uint8_t>(data[at]);
    const uint32_t right = wrong ^ flipped;
    if (((found.weighted + (at + 1) * (right - wrong)) | kTopBit) != stored) continue;
    bytes[at] = static_cast<char>(right);
    if (is_intact(bytes)) return bytes;
    bytes[at] = data[at];
  }
  return std::nullopt;
}

}  // namespace opaline::db
