#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace opaline {

// Takes one message for the user, such as a loss or a fallback. Libraries never print by themselves.
using Notify = std::function<void(const std::string&)>;

// Prints "PROGRAM: message" as one line of plain text on standard error. Safe from any thread.
void print_notice(std::string_view program, std::string_view message);

// The line that --version prints.
std::string version_line(std::string_view program);

// Runs the body of `main`. An exception is printed, and gives `failure_status`.
int run_program(std::string_view program, int failure_status, const std::function<int()>& body);

}  // namespace opaline
