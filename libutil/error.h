#pragma once

#include <stdexcept>
#include <string>

namespace opaline {

// Something that cannot go on: what failed, the cause as observed, and a remedy that fits that cause.
// Only `main` prints it.
class Error : public std::runtime_error {
 public:
  Error(const std::string& failure, const std::string& cause, const std::string& remedy = {})
      : std::runtime_error(failure + ": " + cause + (remedy.empty() ? "" : "; " + remedy)) {}
};

// The C library's words for an `errno` value.
std::string describe_errno(int code);

// An Error for a failed file operation, with the remedy that fits `code`.
Error file_error(const std::string& failure, int code);

}  // namespace opaline
