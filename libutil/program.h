#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <string_view>

namespace opaline {

// Takes one message for the user, such as a loss or a fallback. Libraries never print by themselves.
using Notify = std::function<void(const std::string&)>;

// Prints "PROGRAM: message" as one line of plain text on standard error. Safe from any thread.
void print_notice(std::string_view program, std::string_view message);

// Says on standard error how far some work is, once it has taken a while.
class Progress {
 public:
  enum class Audience : uint8_t { kAnyone, kTerminal };

  explicit Progress(Audience audience);
  // `total` is 0 if it is not known.
  void operator()(std::string_view verb, uint64_t done, uint64_t total, std::string_view unit);

 private:
  int64_t next_;
};

// The reader of standard output has gone, as with `| head`.
struct ClosedPipe : std::exception {};

// The line that --version prints.
std::string version_line(std::string_view program);

// Runs the body of `main`. An exception is printed, and gives `failure_status`.
int run_program(std::string_view program, int failure_status, const std::function<int()>& body);

}  // namespace opaline
