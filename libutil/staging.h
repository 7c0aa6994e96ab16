// Results that are made under a hidden name, so that they appear whole or not at all.
#pragma once

#include <string>

namespace opaline {

// Follows no link and enters no other file system. What cannot be removed stays. Safe in a signal handler.
void remove_tree(const std::string& path);

// A hidden, unused name in `directory`. Whatever has that name is removed when this object goes, or when a
// signal ends the program. Use from one thread.
class TemporaryPath {
 public:
  explicit TemporaryPath(const std::string& directory);
  TemporaryPath(const TemporaryPath&) = delete;
  TemporaryPath& operator=(const TemporaryPath&) = delete;
  ~TemporaryPath();

  [[nodiscard]] const std::string& get() const { return path_; }

 private:
  static void remove_all_and_end(int signal);

  std::string path_;
  TemporaryPath* older_;
};

// Write below `path()`, then `commit`. Until then `target` is untouched, and is not created.
class StagedDirectory {
 public:
  // Throws Error if `target` cannot be written.
  explicit StagedDirectory(std::string target);

  [[nodiscard]] const std::string& path() const { return staging_.get(); }
  // Files that are in `target` already stay, unless new ones have their names. Throws Error.
  void commit();

 private:
  std::string target_;
  TemporaryPath staging_;
};

}  // namespace opaline
