#include "libutil/output.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <tuple>

#include "libutil/program.h"

namespace opaline {
namespace {

// The name that a write to `path` reaches, which need not exist. Nullopt if it leads to a descriptor, as
// /dev/stdout does.
std::optional<std::string> follow_links(std::string path) {
  constexpr int kMostLinks = 40;
  for (int links = 0; links < kMostLinks; ++links) {
    std::array<char, PATH_MAX> text{};
    if (readlink(path.c_str(), text.data(), text.size() - 1) < 0) break;
    const std::string directory(directory_name(path));
    struct statfs status {};
    if (statfs(directory.c_str(), &status) == 0 && status.f_type == PROC_SUPER_MAGIC) return std::nullopt;
    path = text[0] == '/' ? text.data() : sformat("{}/{}", directory, text.data());
  }
  return path;
}

bool copy_owner_and_mode(const struct stat& old, int fd) {
  return fchown(fd, old.st_uid, old.st_gid) == 0 && fchmod(fd, old.st_mode & 0777) == 0;
}

bool write_at(int fd, size_t offset, std::string_view bytes) {
  return lseek(fd, static_cast<off_t>(offset), SEEK_SET) >= 0 && write_all(fd, bytes);
}

// NFS reports a full disk only when a descriptor is closed.
bool has_arrived(int fd) { return close(dup(fd)) == 0; }

}  // namespace

Error Output::failure(int code) const {
  return file_error("cannot write " + (path_.empty() ? "the report" : path_), code);
}

Output::Method Output::open_file() {
  if (path_.empty()) return Method::kStream;
  const std::optional<std::string> target = follow_links(path_);
  // The kernel says whether the links may be followed, and the file written.
  file_ = UniqueFd(::open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY | (target ? 0 : O_APPEND)));
  if (!file_ && (errno != ENOENT || !target)) throw failure(errno);
  struct stat old {};
  if (file_ && fstat(file_.get(), &old) != 0) throw failure(errno);
  if (!target || (file_ && !S_ISREG(old.st_mode))) return Method::kStream;
  if (file_ && old.st_nlink > 1) return Method::kOverwrite;

  target_ = *target;
  temporary_ = std::make_unique<TemporaryPath>(std::string(directory_name(target_)));
  UniqueFd fresh(
      ::open(temporary_->get().c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, file_ ? 0600 : 0666));
  if (!file_ && !fresh) throw failure(errno);
  if (file_ && !(fresh && copy_owner_and_mode(old, fresh.get()))) return Method::kOverwrite;
  file_ = std::move(fresh);
  return Method::kReplace;
}

void Output::open() {
  if (method_ == Method::kUndecided) method_ = open_file();
}

void Output::flush() {
  open();
  if (method_ == Method::kOverwrite) return;
  if (!write_all(path_.empty() ? STDOUT_FILENO : file_.get(), buffer_)) {
    if (errno == EPIPE) throw ClosedPipe();
    throw failure(errno);
  }
  buffer_.clear();
}

// The end is written first. A lack of room shows there, while the old content is still whole.
void Output::overwrite() {
  const off_t old_size = lseek(file_.get(), 0, SEEK_END);
  const std::string_view bytes = buffer_;
  const size_t last_byte = bytes.empty() ? 0 : bytes.size() - 1;
  const auto split = static_cast<size_t>(std::min<uint64_t>(old_size, last_byte));
  if (!write_at(file_.get(), split, bytes.substr(split)) || !has_arrived(file_.get())) {
    const int code = errno;
    std::ignore = ftruncate(file_.get(), old_size);
    throw failure(code);
  }
  if (!write_at(file_.get(), 0, bytes.substr(0, split)) ||
      ftruncate(file_.get(), static_cast<off_t>(bytes.size())) != 0 || lseek(file_.get(), 0, SEEK_END) < 0) {
    throw failure(errno);
  }
  buffer_.clear();
}

void Output::replace() {
  if (std::rename(temporary_->get().c_str(), target_.c_str()) == 0) return;
  if (errno != EBUSY) throw failure(errno);
  // The file is a mount point, as one that is handed to a container is.
  std::optional<std::string> whole = read_file(temporary_->get(), SIZE_MAX / 2);
  if (!whole) throw failure(errno);
  buffer_ = std::move(*whole);
  file_ = UniqueFd(::open(target_.c_str(), O_WRONLY | O_CLOEXEC));
  if (!file_) throw failure(errno);
  overwrite();
}

void Output::finish() {
  flush();
  if (method_ == Method::kOverwrite) overwrite();
  if (file_ && !has_arrived(file_.get())) throw failure(errno);
  if (method_ == Method::kReplace) replace();
  method_ = Method::kStream;
}

}  // namespace opaline
