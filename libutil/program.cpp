#include "libutil/program.h"

#include <exception>
#include <new>
#include <tuple>

#include "config.h"
#include "libutil/file.h"
#include "libutil/text.h"

namespace opaline {

void print_notice(std::string_view program, std::string_view message) {
  // There is nowhere left to report a failure.
  std::ignore = write_all(STDERR_FILENO, sformat("{}: {}\n", program, printable(message)));
}

std::string version_line(std::string_view program) { return sformat("{}: {}\n", program, PACKAGE_STRING); }

int run_program(std::string_view program, int failure_status, const std::function<int()>& body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    print_notice(program, "out of memory; free some, or raise the limit (ulimit -v)");
  } catch (const std::exception& error) {
    print_notice(program, error.what());
  }
  return failure_status;
}

}  // namespace opaline
