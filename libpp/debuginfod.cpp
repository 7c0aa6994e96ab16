#include "libpp/debuginfod.h"

#include <cstdlib>

#include "config.h"
#include "libutil/text.h"

#ifdef HAVE_ELFUTILS_DEBUGINFOD_H
#include <dlfcn.h>
#include <elfutils/debuginfod.h>

#include <cerrno>
#include <memory>

#include "libutil/error.h"
#include "libutil/file.h"
#endif

namespace opaline {
namespace {

#ifdef HAVE_ELFUTILS_DEBUGINFOD_H
// Loaded on demand: with libcurl and its TLS library, that takes longer than a whole report.
std::string download(const std::string& build_id, const Notify& notify, bool& has_failed) {
  static void* const library = dlopen("libdebuginfod.so.1", RTLD_NOW);
  const auto give_up = [&](const std::string& cause) {
    notify(sformat("cannot ask the servers in DEBUGINFOD_URLS: {}", cause));
    has_failed = true;
    return "";
  };
  if (library == nullptr) return give_up("libdebuginfod.so.1 is missing; install it");
  const auto begin = reinterpret_cast<decltype(&debuginfod_begin)>(dlsym(library, "debuginfod_begin"));
  const auto find =
      reinterpret_cast<decltype(&debuginfod_find_debuginfo)>(dlsym(library, "debuginfod_find_debuginfo"));
  const auto end = reinterpret_cast<decltype(&debuginfod_end)>(dlsym(library, "debuginfod_end"));
  const std::unique_ptr<debuginfod_client, decltype(end)> client(begin(), end);
  char* path = nullptr;
  const int result =
      client ? find(client.get(), reinterpret_cast<const unsigned char*>(build_id.c_str()), 0, &path)
             : -ENOMEM;
  const UniqueFd fd(result);
  const std::unique_ptr<char, void (*)(void*)> owner(path, std::free);
  if (fd) return path;
  return result == -ENOENT ? "" : give_up(describe_errno(-result) + "; check the addresses, or unset it");
}
#else
std::string download(const std::string& /*build_id*/, const Notify& notify, bool& has_failed) {
  notify("DEBUGINFOD_URLS is ignored: this build has no debuginfod client");
  has_failed = true;
  return {};
}
#endif

}  // namespace

std::function<std::string(const std::string&)> make_debuginfod_client(const Notify& notify) {
  const char* const urls = std::getenv("DEBUGINFOD_URLS");
  if (urls == nullptr || trim(urls).empty()) return {};
  return [notify, has_failed = false](const std::string& build_id) mutable {
    return has_failed ? "" : download(build_id, notify, has_failed);
  };
}

}  // namespace opaline
