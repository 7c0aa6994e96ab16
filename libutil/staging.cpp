#include "libutil/staging.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <tuple>

#include "libutil/clock.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/text.h"

namespace opaline {
namespace {

constexpr std::array kEndingSignals = {SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGXFSZ};

std::atomic<TemporaryPath*> newest_temporary = nullptr;

// By descriptors, so that a directory that is swapped for a link meanwhile leads nowhere. It does without
// `readdir`, which allocates.
void remove_at(int parent, const char* name, dev_t device) {
  if (unlinkat(parent, name, 0) == 0) return;
  const UniqueFd directory(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status {};
  if (!directory || fstat(directory.get(), &status) != 0 || status.st_dev != device) return;
  alignas(dirent) std::array<char, 1024> entries{};
  for (;;) {
    const long size = syscall(SYS_getdents64, directory.get(), entries.data(), entries.size());
    if (size <= 0) break;
    for (long at = 0; at < size;) {
      const auto* const entry = reinterpret_cast<const dirent*>(entries.data() + at);
      const std::string_view child = entry->d_name;
      if (child != "." && child != "..") remove_at(directory.get(), entry->d_name, device);
      at += entry->d_reclen;
    }
  }
  unlinkat(parent, name, AT_REMOVEDIR);
}

std::string without_final_slashes(std::string path) {
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return path;
}

// On the file system where `path` is or will be, since a rename cannot leave that.
std::string nearest_existing(std::string path) {
  while (!path.empty() && path != "." && access(path.c_str(), F_OK) != 0)
    path = std::string(directory_name(path));
  return path;
}

struct Move {
  std::string from;
  std::string to;
};

void plan_moves(const std::string& from, const std::string& to, std::vector<Move>& moves) {
  if (access(to.c_str(), F_OK) != 0) return moves.push_back({from, to});
  if (is_directory(from) != is_directory(to))
    throw file_error("cannot write " + to, is_directory(to) ? EISDIR : ENOTDIR);
  if (!is_directory(from)) return moves.push_back({from, to});
  if (access(to.c_str(), W_OK) != 0) throw file_error("cannot write in " + to, errno);
  for (const std::string& name : names_in(from))
    plan_moves(sformat("{}/{}", from, name), sformat("{}/{}", to, name), moves);
}

}  // namespace

void remove_tree(const std::string& path) {
  struct stat status {};
  if (lstat(path.c_str(), &status) == 0) remove_at(AT_FDCWD, path.c_str(), status.st_dev);
}

TemporaryPath::TemporaryPath(const std::string& directory)
    : path_(sformat("{}/.partial-{}-{:x}", directory, getpid(), wall_now())), older_(newest_temporary) {
  newest_temporary = this;
  for (const int signal : kEndingSignals) {
    struct sigaction action {};
    if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
    action.sa_handler = remove_all_and_end;
    sigaction(signal, &action, nullptr);
  }
}

TemporaryPath::~TemporaryPath() {
  remove_tree(path_);
  for (TemporaryPath* other = newest_temporary; other != nullptr; other = other->older_) {
    if (other->older_ == this) other->older_ = older_;
  }
  if (newest_temporary == this) newest_temporary = older_;
}

void TemporaryPath::remove_all_and_end(int signal) {
  for (const TemporaryPath* one = newest_temporary; one != nullptr; one = one->older_)
    remove_tree(one->path_);
  std::ignore = std::signal(signal, SIG_DFL);
  std::ignore = std::raise(signal);
}

StagedDirectory::StagedDirectory(std::string target)
    : target_(without_final_slashes(std::move(target))), staging_(nearest_existing(target_)) {
  if (mkdir(path().c_str(), 0777) != 0) throw file_error("cannot create " + target_, errno);
}

void StagedDirectory::commit() {
  // All that can be foreseen to fail does so before the first move.
  std::vector<Move> moves;
  plan_moves(path(), target_, moves);
  make_directories(std::string(directory_name(target_)));
  for (const auto& [from, to] : moves) {
    if (std::rename(from.c_str(), to.c_str()) != 0) throw file_error("cannot create " + to, errno);
  }
}

}  // namespace opaline
