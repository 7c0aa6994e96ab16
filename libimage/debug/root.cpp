#include "libimage/debug/root.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>

#include "libutil/text.h"

namespace opaline {

// openat2 does this for a descriptor, but only since Linux 5.6, and objdump and libdw need a path.
std::optional<std::string> resolve_in_root(const std::string& root, std::string path) {
  constexpr int kMostLinks = 40;
  std::string resolved;
  std::array<char, PATH_MAX> buffer{};
  int links = 0;
  for (std::string_view rest = path; !rest.empty();) {
    const std::string_view name = take_field(rest, '/');
    if (name.empty() || name == ".") continue;
    if (name == "..") {
      if (!resolved.empty()) resolved.resize(resolved.rfind('/'));
      continue;
    }
    const ssize_t size =
        readlink(sformat("{}{}/{}", root, resolved, name).c_str(), buffer.data(), buffer.size());
    const bool is_no_link = size < 0 && errno == EINVAL;
    if (is_no_link) {
      append_format(resolved, "/{}", name);
      continue;
    }
    ++links;
    if (size < 0 || links > kMostLinks) return std::nullopt;
    const std::string_view target(buffer.data(), static_cast<size_t>(size));
    if (target.starts_with('/')) resolved.clear();
    path = sformat("{}/{}", target, rest);
    rest = path;
  }
  return root + resolved;
}

}  // namespace opaline
