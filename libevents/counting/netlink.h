#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "libutil/file.h"

namespace opaline {

// Asks the kernel about devices. Unlike /sys, it answers for the caller's own network namespace.
class Netlink {
 public:
  explicit Netlink(int protocol);

  // Passes on the body of each message of the answer. Returns false if the kernel refused.
  bool ask(uint16_t type, uint16_t flags, std::string_view body,
           const std::function<void(std::string_view)>& visit);

  static void for_each_attribute(std::string_view bytes,
                                 const std::function<void(int, std::string_view)>& visit);
  // Empty if there is none.
  static std::string_view attribute(std::string_view bytes, int type);
  static std::string number_attribute(uint16_t type, uint32_t value);

 private:
  UniqueFd socket_;
  uint32_t sequence_ = 0;
};

}  // namespace opaline
