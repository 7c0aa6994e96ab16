#include "libdb/access.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <tuple>

#include "libdb/storage.h"
#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline::db {
namespace {

std::optional<uint32_t> id_in_environment(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? std::nullopt : parse_number<uint32_t>(value);
}

bool is_trusted(uid_t user) { return user == 0 || user == asking_user().user; }

bool lets_others_write(const struct stat& status) {
  const bool is_own_group = status.st_gid == 0 || status.st_gid == asking_user().group;
  return (status.st_mode & S_IWOTH) != 0 || ((status.st_mode & S_IWGRP) != 0 && !is_own_group);
}

// A name on the way to a session, held open so that what was checked is what is used.
struct Entry {
  UniqueFd fd;
  std::string name;
  struct stat status {};
};

Error refusal(const std::string& session, const std::string& cause) {
  return {"cannot record into " + session + " as root", cause,
          "choose a --session-dir that only root, or the user who runs sudo, can change"};
}

void require_trusted_owner(const Entry& entry, const std::string& session) {
  if (is_trusted(entry.status.st_uid) || !has_local_owners(entry.fd.get())) return;
  throw refusal(
      session, sformat("the {} '{}' belongs to user {}", S_ISLNK(entry.status.st_mode) ? "link" : "directory",
                       entry.name, entry.status.st_uid));
}

void require_trusted_writers(const Entry& entry, const std::string& session) {
  if (lets_others_write(entry.status) && has_local_owners(entry.fd.get()))
    throw refusal(session, sformat("other users can write in '{}'", entry.name));
}

// Does not follow a link. Without `fd`, `errno` is set.
Entry open_entry(int parent, const std::string& name) {
  Entry entry{UniqueFd(openat(parent, name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC)), name};
  if (entry.fd && fstat(entry.fd.get(), &entry.status) != 0) entry.fd = UniqueFd();
  return entry;
}

bool is_only_roots(const struct stat& status) { return status.st_uid == 0 && (status.st_mode & 077) == 0; }

// Resolves a path as the kernel does, but follows only trusted users' links, and creates what is missing.
class TrustedWalk {
 public:
  explicit TrustedWalk(const std::string& session) : session_(session) {}

  void enter(std::string_view path) {
    if (path.starts_with('/') || !here_.fd) here_ = open_entry(AT_FDCWD, path.starts_with('/') ? "/" : ".");
    while (!path.empty()) {
      const std::string name(take_field(path, '/'));
      if (!name.empty()) step(name);
    }
  }

  [[nodiscard]] const Entry& here() const { return here_; }
  UniqueFd take() { return std::move(here_.fd); }
  // Whether another user can rename something on the way.
  [[nodiscard]] bool can_be_diverted() const { return can_be_diverted_; }

 private:
  void step(const std::string& name) {
    can_be_diverted_ |= (!is_trusted(here_.status.st_uid) || lets_others_write(here_.status)) &&
                        has_local_owners(here_.fd.get());
    Entry next = open_entry(here_.fd.get(), name);
    if (!next.fd && errno == ENOENT) next = create(name);
    if (!next.fd) throw file_error("cannot create " + session_, errno);
    if (S_ISLNK(next.status.st_mode)) return follow(next);
    if (!S_ISDIR(next.status.st_mode)) throw file_error("cannot create " + session_, ENOTDIR);
    here_ = std::move(next);
  }

  Entry create(const std::string& name) {
    const bool is_new = mkdirat(here_.fd.get(), name.c_str(), 0775) == 0;
    if (!is_new && errno != EEXIST) throw file_error("cannot create " + session_, errno);
    Entry entry = open_entry(here_.fd.get(), name);
    if (!is_new || !entry.fd || !S_ISDIR(entry.status.st_mode)) return entry;
    // It may have inherited another group, which must not write in it.
    if (lets_others_write(entry.status))
      chmod(sformat("/proc/self/fd/{}", entry.fd.get()).c_str(), entry.status.st_mode & 07755);
    // Only in the user's own directory, or one such as /tmp, where that user could have made it.
    const Owner owner = asking_user();
    const bool is_users_place = here_.status.st_uid == owner.user || (here_.status.st_mode & S_IWOTH) != 0;
    if (owner.user != 0 && entry.status.st_uid == 0 && is_users_place)
      std::ignore = fchownat(entry.fd.get(), "", owner.user, owner.group, AT_EMPTY_PATH);
    return open_entry(here_.fd.get(), name);
  }

  void follow(const Entry& link) {
    constexpr int kMostLinks = 40;
    require_trusted_owner(link, session_);
    ++links_;
    if (links_ > kMostLinks) throw file_error("cannot create " + session_, ELOOP);
    std::array<char, PATH_MAX> target{};
    if (readlinkat(link.fd.get(), "", target.data(), target.size() - 1) < 0)
      throw file_error("cannot create " + session_, errno);
    enter(target.data());
  }

  const std::string& session_;
  Entry here_;
  int links_ = 0;
  bool can_be_diverted_ = false;
};

TrustedWalk walk_to_samples(const std::string& session) {
  TrustedWalk walk(session);
  walk.enter(session);
  require_trusted_owner(walk.here(), session);
  // In a directory such as /tmp, other users can only add names of their own.
  if ((walk.here().status.st_mode & S_ISVTX) == 0) require_trusted_writers(walk.here(), session);
  walk.enter("samples");
  require_trusted_owner(walk.here(), session);
  require_trusted_writers(walk.here(), session);
  return walk;
}

}  // namespace

Owner asking_user() {
  const auto user = id_in_environment("SUDO_UID");
  if (geteuid() != 0 || !user) return {geteuid(), getegid()};
  return {*user, id_in_environment("SUDO_GID").value_or(getegid())};
}

bool is_closed(const std::string& directory) {
  struct stat status {};
  return stat(directory.c_str(), &status) == 0 && (status.st_mode & 077) == 0 && !is_exported(directory);
}

void close_directory(const std::string& directory) {
  if (is_exported(directory) || chmod(directory.c_str(), 0700) == 0) return;
  const int code = errno;
  // FAT and the like have no modes; there, the options of the mount decide.
  const Entry entry = open_entry(AT_FDCWD, directory);
  if (entry.fd && has_local_owners(entry.fd.get()))
    throw file_error(sformat("cannot close {} to other users", directory), code);
}

SamplesDirectory::SamplesDirectory(std::string session)
    : session_(std::move(session)), path_(session_ + "/samples") {
  if (geteuid() != 0) {
    make_directories(path_);
    return;
  }
  TrustedWalk walk = walk_to_samples(session_);
  if (!walk.can_be_diverted()) return;
  held_ = walk.take();
  path_ = sformat("/proc/self/fd/{}/.", held_.get());
  if (!is_directory(path_)) throw refusal(session_, "other users can rename it, and /proc is not mounted");
}

void SamplesDirectory::restore() {
  struct stat status {};
  if (stat(path_.c_str(), &status) == 0 && status.st_nlink != 0) return;
  if (geteuid() != 0) return make_directories(path_);
  const TrustedWalk walk = walk_to_samples(session_);
  if (held_ && dup3(walk.here().fd.get(), held_.get(), O_CLOEXEC) < 0)
    throw file_error("cannot create " + session_, errno);
}

void SamplesDirectory::check_profile(const std::string& name) const {
  if (geteuid() != 0) return;
  Entry profile = open_entry(AT_FDCWD, sformat("{}/{}", path_, name));
  if (!profile.fd) return;
  profile.name = name;
  require_trusted_owner(profile, session_);
  if (S_ISDIR(profile.status.st_mode)) require_trusted_writers(profile, session_);
}

void SamplesDirectory::hand_over(const std::string& entry) const {
  const Owner owner = asking_user();
  struct stat session {};
  if (owner.user == geteuid() || stat((path_ + "/..").c_str(), &session) != 0 || is_only_roots(session))
    return;
  // A file system may refuse: NFS does where root counts as nobody.
  std::ignore = lchown(entry.c_str(), owner.user, owner.group);
}

}  // namespace opaline::db
