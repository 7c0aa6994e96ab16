// oprofiled: records the whole system for as long as it is left running.
#include <fcntl.h>
#include <sys/wait.h>
#include <syslog.h>

#include <atomic>
#include <tuple>

#include "daemon/daemon.h"
#include "libutil/text.h"

namespace opaline {
namespace {

std::atomic<bool> is_detached = false;

void log(const std::string& message) {
  if (is_detached) {
    syslog(LOG_DAEMON | LOG_WARNING, "%s", printable(message).c_str());
  } else {
    print_notice("oprofiled", message);
  }
}

int wait_for_start(pid_t child, int ready) {
  if (!wait_readable(ready, monotonic_now() + 2 * kControlPatience)) {
    kill(child, SIGKILL);
    throw Error("cannot start", "the session directory's storage does not answer",
                "check it, or choose another --session-dir");
  }
  char byte = 0;
  if (read(ready, &byte, 1) == 1) return 0;
  waitpid(child, nullptr, 0);  // it has said why
  return 1;
}

// Holds on to nothing of the caller's: a pipe would keep its script waiting, and a directory would stay busy.
void leave_caller(int kept) {
  setsid();
  for (const pid_t fd : list_tasks("/proc/self/fd")) {
    if (fd > STDERR_FILENO && fd != kept) close(fd);
  }
  std::ignore = chdir("/");
}

void report_start(UniqueFd ready) {
  is_detached = true;
  const UniqueFd nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) dup2(nothing.get(), fd);
  std::ignore = write_all(ready.get(), "1");
}

int run(int argc, char** argv) {
  bool in_foreground = false;
  bool is_paused = false;
  Settings given;
  std::vector<Option> options = {
      flag_option("foreground", 'f', "stay in the foreground, and log to standard error", in_foreground),
      flag_option("paused", 0, "do not sample until 'opcontrol --start'", is_paused)};
  move_to_end(options, given.options());
  const auto words = parse_options("oprofiled", "[OPTION...]", argc, argv, options);
  if (!words) return 0;
  refuse_if(!words->empty(), "it takes only options", "see 'oprofiled --help'");
  Settings settings = Settings::load();
  settings.override_with(given);
  if (in_foreground) return Daemon(settings, is_paused, log).run() ? 0 : 1;

  Pipe ready = make_pipe();
  const pid_t child = fork();
  if (child < 0) throw file_error("cannot start", errno);
  (child == 0 ? ready.reader : ready.writer) = UniqueFd();
  if (child != 0) return wait_for_start(child, ready.reader.get());
  leave_caller(ready.writer.get());
  Daemon daemon(settings, is_paused, log);
  report_start(std::move(ready.writer));
  try {
    return daemon.run() ? 0 : 1;
  } catch (const std::exception& error) {
    log(error.what());
    return 1;
  }
}

}  // namespace
}  // namespace opaline

int main(int argc, char** argv) {
  return opaline::run_program("oprofiled", 1, [&] { return opaline::run(argc, argv); });
}
