// opimport: turns what perf or OProfile recorded into a session.
#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <tuple>

#include "daemon/perf_import.h"
#include "libdb/session.h"
#include "libutil/clock.h"
#include "libutil/error.h"
#include "libutil/text.h"
#include "pp/command_line.h"

namespace opaline {
namespace {

using Value = const std::string&;

void notify(Value message) { print_notice("opimport", message); }

// Says how far the work is, once it has taken a while.
class Progress {
 public:
  void operator()(uint64_t done, uint64_t total, std::string_view unit) {
    if (monotonic_now() < next_) return;
    next_ = monotonic_now() + 2 * kSecond;
    notify(total == 0 ? sformat("read {} {}", done, unit) : sformat("read {} of {} {}", done, total, unit));
  }

 private:
  int64_t next_ = monotonic_now() + 2 * kSecond;
};

class Opimport {
 public:
  int run(int argc, char** argv) {
    const auto words =
        parse_mixed_options("opimport", "-o SESSION_DIR [OPTION...] SOURCE", argc, argv, options());
    if (!words) return 0;
    if (words->size() != 1 || output_.empty()) {
      throw Error("bad command line", "it needs --output and one source",
                  "write 'opimport -o SESSION_DIR SOURCE'");
    }
    source_ = words->front();
    if (is_directory(output_ + "/samples/current")) {
      throw Error("cannot import into " + output_, "it holds a session already",
                  "choose another directory, or remove that one");
    }
    import_perf();
    return 0;
  }

 private:
  std::vector<Option> options() {
    return {
        {"output", 'o', "DIR", "the session directory to create", [this](Value path) { output_ = path; }},
        {"root", 'R', "DIR", "the recorded machine's root file system, or a sysroot",
         [this](Value path) { binaries_.root = path; }},
        list_option("image-path", 'p', "directories to search for binaries and debug files",
                    binaries_.image_paths),
        flag_option("separate-cpu", 'c', "keep each CPU's samples apart, if perf recorded the CPU",
                    separate_cpus_),
    };
  }

  void import_perf() {
    const UniqueFd fd(source_ == "-" ? dup(STDIN_FILENO) : open(source_.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat status {};
    if (!fd || fstat(fd.get(), &status) != 0) throw file_error("cannot read " + source_, errno);
    db::SessionStore store(output_, db::SessionStore::Mode::kAppend, db::Backend::kPlain);
    const SearchPlaces places{.roots = {binaries_.root}, .image_paths = binaries_.image_paths};
    const auto progress = [&](uint64_t bytes) {
      progress_(bytes >> 20, static_cast<uint64_t>(status.st_size) >> 20, "MB");
    };
    finish(store, import_perf_data({fd.get(), source_, places, separate_cpus_, notify, progress}, store));
  }

  void finish(db::SessionStore& store, uint64_t samples) const {
    if (samples == 0)
      throw Error("cannot import " + source_, "it holds no samples",
                  "record for longer, or at a higher rate");
    store.publish();
    notify(sformat("imported {}; next: opreport --session-dir={} --symbols", counted(samples, "sample"),
                   shell_quoted(output_)));
  }

  std::string source_;
  std::string output_;
  BinaryOptions binaries_;
  bool separate_cpus_ = false;
  Progress progress_;
};

}  // namespace
}  // namespace opaline

int main(int argc, char** argv) {
  return opaline::run_program("opimport", 1, [&] { return opaline::Opimport().run(argc, argv); });
}
