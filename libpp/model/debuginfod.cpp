#include "libpp/model/debuginfod.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "config.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/text.h"

#ifdef HAVE_ELFUTILS_DEBUGINFOD_H
#include <dlfcn.h>
#include <elfutils/debuginfod.h>

#include <cerrno>
#include <memory>

#include "libutil/clock.h"
#endif

namespace opaline {
namespace {

constexpr const char* kFailure = "cannot ask the servers in DEBUGINFOD_URLS, so only their cache is used";

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// As debuginfod-client-config(7) has it. The library cannot be asked for its cache alone.
std::string cache_directory() {
  if (std::string chosen = variable("DEBUGINFOD_CACHE_PATH"); !chosen.empty()) return chosen;
  if (std::string old = variable("HOME") + "/.debuginfod_client_cache"; is_directory(old)) return old;
  const std::string caches = variable("XDG_CACHE_HOME");
  return (caches.empty() ? variable("HOME") + "/.cache" : caches) + "/debuginfod_client";
}

// An empty file records that no server had it.
bool is_cached(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && status.st_size > 0;
}

#ifdef HAVE_ELFUTILS_DEBUGINFOD_H
// Loaded on demand: with libcurl and its TLS library, that takes longer than a whole report.
void* debuginfod_function(const char* name) {
  static void* const library = dlopen("libdebuginfod.so.1", RTLD_NOW);
  if (library == nullptr) throw Error(kFailure, "libdebuginfod.so.1 is missing", "install it");
  return dlsym(library, name);
}

#define OPALINE_DEBUGINFOD(name) \
  reinterpret_cast<decltype(&debuginfod_##name)>(debuginfod_function("debuginfod_" #name))

// Shows how a download goes, and ends it when the servers are silent. The library would wait 90 s, three
// times.
class Watch {
 public:
  explicit Watch(Progress& progress) : progress_(progress) {}

  // The library calls this at least once a second. Anything but 0 cancels.
  static int report(debuginfod_client* client, long done, long total) {
    Watch& watch = *static_cast<Watch*>(OPALINE_DEBUGINFOD(get_user_data)(client));
    // Until a server answers, there is no address, and `done` counts the calls.
    const bool has_answer = OPALINE_DEBUGINFOD(get_url)(client) != nullptr;
    watch.update(has_answer ? std::max(done, 0L) : 0, std::max(total, 0L));
    return watch.has_given_up() ? 1 : 0;
  }

  [[nodiscard]] bool has_given_up() const { return patience_ > 0 && silence_ >= patience_; }
  [[nodiscard]] int64_t patience() const { return patience_; }

 private:
  static constexpr int64_t kDefaultPatience = 10;

  void update(long done, long total) {
    if (done != done_) last_heard_ = monotonic_now();
    done_ = done;
    silence_ = (monotonic_now() - last_heard_) / kSecond;
    if (done == 0) {
      progress_("waiting for a debuginfod server:", static_cast<uint64_t>(silence_), 0, "s");
    } else {
      progress_("downloading a debug file:", static_cast<uint64_t>(done) / 1000,
                static_cast<uint64_t>(total) / 1000, "kB");
    }
  }

  Progress& progress_;
  // In seconds. As for the library, 0 or less is no limit.
  int64_t patience_ = parse_number<int64_t>(variable("DEBUGINFOD_TIMEOUT")).value_or(kDefaultPatience);
  int64_t silence_ = 0;
  int64_t last_heard_ = monotonic_now();
  long done_ = 0;
};

// "" if no server has it. Throws Error if they cannot be asked.
std::string download(const std::string& build_id, Progress& progress) {
  const std::unique_ptr<debuginfod_client, void (*)(debuginfod_client*)> client(OPALINE_DEBUGINFOD(begin)(),
                                                                                OPALINE_DEBUGINFOD(end));
  if (!client) throw std::bad_alloc();
  Watch watch(progress);
  OPALINE_DEBUGINFOD(set_user_data)(client.get(), &watch);
  OPALINE_DEBUGINFOD(set_progressfn)(client.get(), Watch::report);
  char* path = nullptr;
  const int result = OPALINE_DEBUGINFOD(find_debuginfo)(
      client.get(), reinterpret_cast<const unsigned char*>(build_id.c_str()), 0, &path);
  const UniqueFd fd(result);
  const std::unique_ptr<char, void (*)(void*)> owner(path, std::free);
  if (fd) return path;
  if (watch.has_given_up())
    throw Error(kFailure, sformat("nothing came for {} s", watch.patience()),
                "check the addresses, or give more seconds in DEBUGINFOD_TIMEOUT");
  if (result != -ENOENT) throw Error(kFailure, describe_errno(-result), "check the addresses, or unset it");
  return {};
}
#else
std::string download(const std::string& /*build_id*/, Progress& /*progress*/) {
  throw Error(kFailure, "this build has no debuginfod client", "fetch the files with debuginfod-find");
}
#endif

}  // namespace

std::function<std::string(const std::string&)> make_debuginfod_client(const Notify& notify) {
  return
      [notify, cache = cache_directory(), may_ask = !trim(variable("DEBUGINFOD_URLS")).empty(),
       progress = Progress(Progress::Audience::kAnyone)](const std::string& build_id) mutable -> std::string {
        std::string path = sformat("{}/{}/debuginfo", cache, build_id);
        if (is_cached(path)) return path;
        if (!may_ask) return {};
        try {
          return download(build_id, progress);
        } catch (const Error& error) {
          notify(error.what());
          may_ask = false;
          // Version 0.188 takes a cancelled download for a file that no server has, and would not ask again.
          if (!is_cached(path)) unlink(path.c_str());
          return {};
        }
      };
}

}  // namespace opaline
