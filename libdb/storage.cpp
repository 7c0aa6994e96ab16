#include "libdb/storage.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <tuple>

#include "libutil/error.h"
#include "libutil/file.h"

namespace opaline::db {
namespace {

constexpr uint32_t kCifs = 0xff534d42;
constexpr uint32_t kSmb2 = 0xfe534d42;
constexpr std::initializer_list<uint32_t> kExportedTypes = {NFS_SUPER_MAGIC, V9FS_MAGIC, kCifs, kSmb2};

bool is_among(const struct statfs& status, std::initializer_list<uint32_t> types) {
  return std::ranges::count(types, static_cast<uint32_t>(status.f_type)) != 0;
}

bool file_system_is(const std::string& directory, std::initializer_list<uint32_t> types) {
  struct statfs status {};
  return statfs(directory.c_str(), &status) == 0 && is_among(status, types);
}

thread_local sigjmp_buf* bus_error_exit = nullptr;

// A store to a mapped file raises SIGBUS if the disk has failed, or if someone has cut the file.
bool copy_to_mapping(char* destination, std::string_view bytes) {
  struct sigaction action {};
  action.sa_handler = [](int signal) {
    if (bus_error_exit != nullptr) siglongjmp(*bus_error_exit, 1);
    std::ignore = std::signal(signal, SIG_DFL);
  };
  sigaction(SIGBUS, &action, nullptr);
  sigjmp_buf exit;
  if (sigsetjmp(exit, 1) != 0) {
    bus_error_exit = nullptr;
    return false;
  }
  bus_error_exit = &exit;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::memcpy(destination, bytes.data(), bytes.size());
  std::atomic_signal_fence(std::memory_order_seq_cst);
  bus_error_exit = nullptr;
  return true;
}

class PlainAppender : public Appender {
 public:
  explicit PlainAppender(UniqueFd fd) : fd_(std::move(fd)) {}

  void append(std::string_view bytes) override {
    if (lseek(fd_.get(), static_cast<off_t>(size_), SEEK_SET) < 0 || !write_all(fd_.get(), bytes)) {
      throw file_error("write failed", errno);
    }
    size_ += bytes.size();
  }

  void sync() override {
    // EINVAL means that this file system has nothing to sync.
    if (fdatasync(fd_.get()) != 0 && errno != EINVAL) throw file_error("sync failed", errno);
    struct stat status {};
    if (fstat(fd_.get(), &status) != 0) throw file_error("sync failed", errno);
    if (status.st_nlink == 0 || static_cast<uint64_t>(status.st_size) < size_) {
      throw Error("sync failed", "another program deleted or cut the file, with the samples saved so far",
                  "leave the session alone while it records");
    }
  }

 protected:
  UniqueFd fd_;
  uint64_t size_ = 0;
};

class MappedAppender : public PlainAppender {
 public:
  using PlainAppender::PlainAppender;
  MappedAppender(const MappedAppender&) = delete;
  MappedAppender& operator=(const MappedAppender&) = delete;
  ~MappedAppender() override { trim(); }

  void append(std::string_view bytes) override {
    if (!refused_ && size_ + bytes.size() > reserved_ && !move_window(bytes.size())) {
      trim();
      refused_ = true;
    }
    if (refused_) return PlainAppender::append(bytes);
    if (!copy_to_mapping(&window_.bytes()[size_ - window_start_], bytes))
      throw file_error("write failed", EIO);
    size_ += bytes.size();
  }

  void sync() override {
    if (window_ && msync(window_.bytes().data(), window_.bytes().size(), MS_SYNC) != 0) {
      throw file_error("sync failed", errno);
    }
    PlainAppender::sync();
  }

 private:
  // Real fallocate only: the C library's imitation reserves nothing on UBIFS.
  bool move_window(size_t needed) {
    const uint64_t end = (size_ + needed + kMappingStep - 1) / kMappingStep * kMappingStep;
    reserved_ = end;
    window_start_ = size_ / kMappingStep * kMappingStep;
    if (fallocate(fd_.get(), FALLOC_FL_KEEP_SIZE, static_cast<off_t>(size_),
                  static_cast<off_t>(end - size_)) != 0 ||
        ftruncate(fd_.get(), static_cast<off_t>(end)) != 0) {
      return false;
    }
    window_ = SharedMapping(fd_.get(), window_start_, end - window_start_, PROT_READ | PROT_WRITE);
    return static_cast<bool>(window_);
  }

  // A failure only leaves zeros, which readers take for the end.
  void trim() {
    window_ = {};
    if (reserved_ > size_) std::ignore = ftruncate(fd_.get(), static_cast<off_t>(size_));
    reserved_ = 0;
  }

  SharedMapping window_;
  uint64_t window_start_ = 0;
  uint64_t reserved_ = 0;
  bool refused_ = false;
};

}  // namespace

Backend resolve_backend(const std::string& directory, Backend backend) {
  if (backend != Backend::kAutomatic) return backend;
  // Copy-on-write file systems need new space for each write, whatever was reserved.
  return file_system_is(directory, {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, TMPFS_MAGIC}) ? Backend::kMapped
                                                                                     : Backend::kPlain;
}

std::unique_ptr<Appender> create_segment_file(const std::string& directory, const std::string& name,
                                              Backend backend) {
  struct stat parent {};
  if (stat(directory.c_str(), &parent) != 0) throw file_error("cannot create a file", errno);
  const mode_t mode = (parent.st_mode & 077) == 0 ? 0600 : 0666;
  UniqueFd fd(open((directory + "/" + name).c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!fd) throw file_error("cannot create a file", errno);
  if (geteuid() == 0 && parent.st_uid != 0) std::ignore = fchown(fd.get(), parent.st_uid, parent.st_gid);
  if (resolve_backend(directory, backend) == Backend::kMapped)
    return std::make_unique<MappedAppender>(std::move(fd));
  return std::make_unique<PlainAppender>(std::move(fd));
}

bool is_local_file_system(const std::string& directory) {
  constexpr uint32_t kUbifs = 0x24051905;
  constexpr uint32_t kZfs = 0x2fc12fc1;
  return file_system_is(directory, {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, TMPFS_MAGIC, RAMFS_MAGIC,
                                    BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC,
                                    MSDOS_SUPER_MAGIC, JFFS2_SUPER_MAGIC, kUbifs, kZfs});
}

bool is_exported(const std::string& directory) { return file_system_is(directory, kExportedTypes); }

bool has_local_owners(int fd) {
  constexpr uint32_t kExfat = 0x2011bab0;
  constexpr uint32_t kFuse = 0x65735546;
  struct statfs status {};
  return fstatfs(fd, &status) != 0 ||
         !(is_among(status, kExportedTypes) || is_among(status, {MSDOS_SUPER_MAGIC, kExfat, kFuse}));
}

void sync_directory(const std::string& directory) {
  const UniqueFd fd(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (fd && fsync(fd.get()) != 0 && errno != EINVAL && errno != ENOSYS && errno != EOPNOTSUPP) {
    throw file_error("sync failed", errno);
  }
}

}  // namespace opaline::db
