#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace opaline {

// A run of code in a file, and the address that the linker gave it.
struct CodeSegment {
  uint64_t offset = 0;
  uint64_t address = 0;
  uint64_t size = 0;
  bool operator==(const CodeSegment&) const = default;
};

inline std::optional<uint64_t> address_of(std::span<const CodeSegment> segments, uint64_t offset) {
  for (const CodeSegment& segment : segments) {
    if (offset - segment.offset < segment.size) return offset - segment.offset + segment.address;
  }
  return std::nullopt;
}

inline std::optional<uint64_t> offset_of(std::span<const CodeSegment> segments, uint64_t address) {
  for (const CodeSegment& segment : segments) {
    if (address - segment.address < segment.size) return address - segment.address + segment.offset;
  }
  return std::nullopt;
}

}  // namespace opaline
