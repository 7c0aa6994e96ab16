#pragma once

#include <cstdint>
#include <string>

namespace opaline {

enum class Demangling : uint8_t {
  kNone,
  kNormal,
  kSmart,  // also shortens the standard library's types
};

enum class NameStyle : uint8_t { kFull, kWithoutParameters };

// C++ and Rust. Any other name, and one that would grow absurdly long, comes back as it is.
std::string demangle(const std::string& name, Demangling mode, NameStyle style = NameStyle::kFull);

}  // namespace opaline
