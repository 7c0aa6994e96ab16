#include "libdb/session.h"

#include <fcntl.h>
#include <ftw.h>
#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <tuple>

#include "libdb/reader.h"
#include "libutil/clock.h"
#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline::db {
namespace {

constexpr std::string_view kStagingPrefix = ".new-";
constexpr std::string_view kTrashPrefix = ".old-";

// What cannot be removed now is tried again by the next recording.
void remove_tree(const std::string& path) {
  const auto remove_entry = [](const char* entry, const struct stat*, int, FTW*) {
    std::ignore = std::remove(entry);
    return 0;
  };
  nftw(path.c_str(), remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

void move_if_present(const std::string& from, const std::string& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0 && errno != ENOENT)
    throw file_error("cannot move " + from, errno);
}

bool has_unfinished_run(const std::string& profile) {
  DatabaseReader reader([](Segment&&) {}, [](const std::string&) {});
  try {
    reader.read_directory(profile);
  } catch (const Error&) {
    return is_directory(profile);
  }
  return !std::ranges::all_of(reader.runs(), &RunOutcome::ended);
}

}  // namespace

uint64_t random_id() {
  // The kernel's random bytes for this process: unlike getrandom, they are there early in a board's boot.
  static std::atomic<uint32_t> serial;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const std::string_view seed(reinterpret_cast<const char*>(getauxval(AT_RANDOM)), 16);
  uint64_t id = static_cast<uint64_t>(wall_now()) + serial++;
  for (const char byte : seed) id = hash_part(id + static_cast<uint8_t>(byte));
  return id;
}

SessionStore::SessionStore(std::string directory, Mode mode, Backend backend, const std::string& profile_name)
    : directory_(std::move(directory)),
      samples_(directory_ + "/samples"),
      current_(samples_ + "/" + profile_name),
      id_(sformat("{:016x}", random_id())),
      staging_(sformat("{}/{}{}", samples_, kStagingPrefix, id_)),
      mode_(mode),
      backend_(backend) {
  make_directories(samples_);
  lock();
  if (mode_ == Mode::kAppend && access(current_.c_str(), W_OK) != 0 && errno != ENOENT) {
    throw file_error("cannot append to " + current_, errno);
  }
  if (mkdir(staging_.c_str(), 0777) != 0) throw file_error("cannot write in " + samples_, errno);
}

SessionStore::~SessionStore() {
  if (!published_) remove_tree(staging_);
}

void SessionStore::lock() {
  lock_ = UniqueFd(open((samples_ + "/.lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666));
  if (!lock_) throw file_error("cannot write in " + samples_, errno);
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) == 0) {
    is_exclusive_ = is_local_file_system(samples_);
  } else if (errno == EWOULDBLOCK) {
    throw Error("cannot record into " + directory_, "another collector is recording there",
                "stop it first, or choose another --session-dir");
  }
}

std::unique_ptr<Appender> SessionStore::create(const std::string& name) {
  make_directories(profile());
  auto file = create_segment_file(profile(), name, backend_);
  sync_directory(profile());
  return file;
}

void SessionStore::discard(const std::string& name) { unlink((profile() + "/" + name).c_str()); }

void SessionStore::retire_current() {
  if (!is_directory(current_)) return;
  const std::string previous = samples_ + "/previous";
  // Without a lock that all hosts see, an unfinished profile may still have its collector.
  const bool keep = !is_exclusive_ && has_unfinished_run(previous);
  move_if_present(previous, sformat("{}/{}{}", samples_, keep ? "unfinished-" : kTrashPrefix, id_));
  move_if_present(current_, previous);
}

void SessionStore::publish() {
  if (published_) return;
  if (mode_ == Mode::kReplace) retire_current();
  if (std::rename(staging_.c_str(), current_.c_str()) != 0) {
    // `current` is there, to append to or from a collector on another host.
    make_directories(current_);
    for (const std::string& name : list_directory(staging_).value_or(std::vector<std::string>())) {
      move_if_present(staging_ + "/" + name, current_ + "/" + name);
    }
    rmdir(staging_.c_str());
  }
  published_ = true;
  for (const std::string& directory : {current_, samples_, directory_}) sync_directory(directory);
  for (const std::string& name : list_directory(samples_).value_or(std::vector<std::string>())) {
    if (name.starts_with(kTrashPrefix) || (is_exclusive_ && name.starts_with(kStagingPrefix))) {
      remove_tree(samples_ + "/" + name);
    }
  }
}

}  // namespace opaline::db
