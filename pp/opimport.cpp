// opimport: turns what another profiler recorded into a session.
#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <tuple>

#include "daemon/perf_import.h"
#include "libdb/session.h"
#include "libdb/writer.h"
#include "libpp/named_stacks.h"
#include "libpp/oprofile_import.h"
#include "libpp/oprofile_session.h"
#include "libpp/sessions.h"
#include "libutil/clock.h"
#include "libutil/error.h"
#include "libutil/text.h"
#include "pp/command_line.h"

namespace opaline {
namespace {

using Value = const std::string&;

void notify(Value message) { print_notice("opimport", message); }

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
    if (!abi_.empty()) {
      if (!open_regular_file(abi_)) throw file_error("cannot read " + abi_, errno);
      if (!source_.ends_with(".jo")) convert_oprofile_file(source_, output_, force_);
      return 0;
    }
    for (const std::string& file : list_tree(output_ + "/samples")) {
      if (!file.starts_with('.'))
        throw Error("cannot import into " + output_, "it holds a session already",
                    "choose another directory, or remove that one");
    }
    is_directory(source_) ? import_oprofile() : import_file();
    notify(sformat("imported {}; next: opreport --session-dir={} --symbols", counted(samples_, "sample"),
                   shell_quoted(output_)));
    return 0;
  }

 private:
  enum class Kind : uint8_t { kPerf, kPprof, kFolded };

  std::vector<Option> options() {
    std::vector<Option> own = binary_options(binaries_);
    own.insert(own.begin(),
               {
                   text_option("output", 'o', "PATH", "the session directory to create; with --abi, the file",
                               output_),
                   {"from", 0, "perf|pprof|folded",
                    "what kind of file it is, where its content cannot tell, as in a pipe",
                    [this](Value name) {
                      kind_ = static_cast<Kind>(choose(
                          "--from", name, std::to_array<std::string_view>({"perf", "pprof", "folded"})));
                    }},
                   flag_option("separate-cpu", 'c', "keep each CPU's samples apart, if perf recorded the CPU",
                               separate_cpus_),
                   text_option("abi", 'a', "FILE",
                               "convert one of OProfile's sample files to this machine's layout", abi_),
                   flag_option("force", 'f', "with --abi, convert even if the layout is the same", force_),
                   ignored_option("verbose", 'V', nullptr),
               });
    return own;
  }

  // A pipe cannot be looked into, and is taken for perf's.
  static bool is_perf_data(int fd) {
    std::string start(8, '\0');
    start.resize(read_at(fd, 0, start));
    return start.empty() || start.starts_with("PERFILE") || start.starts_with("PERFFILE") ||
           start == "2ELIFREP";
  }

  void import_named(int fd, db::Storage& store) {
    const std::string bytes = read_unzipped(fd, source_, kLargestNamedProfile);
    const bool is_folded = kind_ ? kind_ == Kind::kFolded : looks_like_text(bytes);
    Compressor compressor;
    for (const db::Segment& segment : is_folded ? read_folded(bytes, source_) : read_pprof(bytes, source_)) {
      db::DatabaseWriter(store, segment.run, SIZE_MAX).write(segment.total, compressor);
      samples_ += segment.total.samples();
    }
  }

  void import_file() {
    const UniqueFd fd(source_ == "-" ? dup(STDIN_FILENO) : open(source_.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat status {};
    if (!fd || fstat(fd.get(), &status) != 0) throw file_error("cannot read " + source_, errno);
    db::SessionStore store(output_, db::SessionStore::Mode::kAppend, db::Backend::kPlain);
    const auto progress = [&](uint64_t bytes) {
      progress_("read", bytes >> 20, static_cast<uint64_t>(status.st_size) >> 20, "MB");
    };
    if (kind_ ? kind_ == Kind::kPerf : is_perf_data(fd.get())) {
      samples_ =
          import_perf_data({fd.get(), source_, binaries_.places(), separate_cpus_, notify, progress}, store);
    } else {
      import_named(fd.get(), store);
    }
    if (samples_ == 0)
      throw Error("cannot import " + source_, "it holds no samples",
                  "record for longer, or at a higher rate");
    store.publish();
  }

  // The source is one profile, a session directory or an archive.
  void import_oprofile() {
    std::vector<std::pair<std::string, std::string>> profiles;
    if (is_oprofile_profile(source_)) profiles.emplace_back("current", source_);
    const bool is_archive = profiles.empty() && !is_directory(source_ + "/samples");
    if (is_archive && binaries_.root.empty()) binaries_.root = source_;
    const std::string samples = (is_archive ? session_in_archive(source_) : source_) + "/samples/";
    for (const std::string& name : names_in(samples)) {
      if (is_oprofile_profile(samples + name)) profiles.emplace_back(name, samples + name);
    }
    const auto progress = [&](size_t done, size_t total) { progress_("read", done, total, "files"); };
    for (const auto& [name, directory] : profiles) {
      db::SessionStore store(output_, db::SessionStore::Mode::kAppend, db::Backend::kPlain, name);
      const uint64_t imported = import_oprofile_profile(directory, binaries_, store, notify, progress);
      if (imported != 0) store.publish();
      samples_ += imported;
    }
    if (samples_ == 0)
      throw Error("cannot import " + source_, "it holds no readable samples of OProfile's",
                  "give a session directory, an archive or a perf.data file");
  }

  std::string source_;
  std::optional<Kind> kind_;
  std::string abi_;
  bool force_ = false;
  uint64_t samples_ = 0;
  std::string output_;
  BinaryOptions binaries_;
  bool separate_cpus_ = false;
  Progress progress_{Progress::Audience::kAnyone};
};

}  // namespace
}  // namespace opaline

int main(int argc, char** argv) {
  return opaline::run_program("opimport", 1, [&] { return opaline::Opimport().run(argc, argv); });
}
