#include "libutil/program.h"

#include <cerrno>
#include <csignal>
#include <exception>
#include <new>
#include <tuple>

#include "config.h"
#include "libutil/clock.h"
#include "libutil/file.h"
#include "libutil/text.h"

namespace opaline {

void print_notice(std::string_view program, std::string_view message) {
  // There is nowhere left to report a failure.
  std::ignore = write_all(STDERR_FILENO, sformat("{}: {}\n", program, printable(message)));
}

Progress::Progress(Audience audience)
    : next_(audience == Audience::kAnyone || isatty(STDERR_FILENO) != 0 ? monotonic_now() + 2 * kSecond
                                                                        : INT64_MAX) {}

void Progress::operator()(std::string_view verb, uint64_t done, uint64_t total, std::string_view unit) {
  if (monotonic_now() < next_) return;
  next_ = monotonic_now() + 2 * kSecond;
  print_notice(program_invocation_short_name,
               sformat("{} {}{} {}", verb, done, total == 0 ? "" : sformat(" of {}", total), unit));
}

std::string version_line(std::string_view program) { return sformat("{}: {}\n", program, PACKAGE_STRING); }

int run_program(std::string_view program, int failure_status, const std::function<int()>& body) {
  try {
    return body();
  } catch (const ClosedPipe&) {
    return 128 + SIGPIPE;
  } catch (const std::bad_alloc&) {
    print_notice(program, "out of memory; free some, or raise the limit (ulimit -v)");
  } catch (const std::exception& error) {
    print_notice(program, error.what());
  }
  return failure_status;
}

}  // namespace opaline
