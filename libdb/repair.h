// A code that finds and mends one wrong byte. A slice holds the first mention of names that later slices rely
// on, so without it one such byte would cost them their stacks.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace opaline::db {

inline constexpr size_t kRepairCodeSize = 5;

// Its last byte is never zero, so a block that ends in it cannot be taken for one that was cut short.
std::string repair_code(std::string_view bytes);

// `damaged` ends in the code for what precedes it. `is_intact` has the last word on a repair.
std::optional<std::string> repair_one_byte(std::string_view damaged,
                                           const std::function<bool(std::string_view)>& is_intact);

}  // namespace opaline::db
