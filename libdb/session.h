#pragma once

#include <string>
#include <vector>

#include "libdb/storage.h"
#include "libutil/file.h"

namespace opaline::db {

uint64_t random_id();

// The writing side of a session directory. New segments wait in a hidden directory until `publish`, so a
// recording that fails to start leaves earlier profiles as they were. Use from one thread at a time.
class SessionStore : public Storage {
 public:
  enum class Mode : uint8_t {
    kReplace,  // `current` becomes `previous`
    kAppend,
  };

  // Creates the directory and locks it. Throws Error if another collector holds the lock.
  SessionStore(std::string directory, Mode mode, Backend backend,
               const std::string& profile_name = "current");
  SessionStore(const SessionStore&) = delete;
  SessionStore& operator=(const SessionStore&) = delete;
  ~SessionStore() override;

  std::unique_ptr<Appender> create(const std::string& name) override;
  void discard(const std::string& name) override;

  // Makes the new segments part of `current`. After an Error it can be called again.
  void publish();

  [[nodiscard]] const std::string& directory() const { return directory_; }

 private:
  [[nodiscard]] const std::string& profile() const { return published_ ? current_ : staging_; }
  void lock();
  void retire_current();

  std::string directory_;
  std::string samples_;
  std::string current_;
  std::string id_;
  std::string staging_;
  Mode mode_;
  Backend backend_;
  UniqueFd lock_;
  bool is_exclusive_ = false;  // whether the lock also keeps other hosts out
  bool published_ = false;
};

}  // namespace opaline::db
