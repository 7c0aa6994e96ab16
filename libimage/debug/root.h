#pragma once

#include <optional>
#include <string>

namespace opaline {

// Where `path` leads for a process whose root is the directory `root`: no symbolic link leads out of it.
// The result starts with `root`. Nullopt if there is no such file.
std::optional<std::string> resolve_in_root(const std::string& root, std::string path);

}  // namespace opaline
