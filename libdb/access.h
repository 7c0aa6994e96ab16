// Who may read a session, and where root may write one.
#pragma once

#include <sys/types.h>

#include <string>

#include "libutil/file.h"

namespace opaline::db {

struct Owner {
  uid_t user = 0;
  gid_t group = 0;
};

// The user who ran sudo, or else this process's own.
Owner asking_user();

// Whether other users are shut out of a directory that lies on this machine.
bool is_closed(const std::string& directory);

// Shuts other users out of a directory, unless another host exports it: that host must still read it, and
// the exported directory says who else can. Throws Error.
void close_directory(const std::string& directory);

// The directory `samples` of a session, created if need be. Root's writes stay in it, whatever other users
// rename or link meanwhile.
class SamplesDirectory {
 public:
  // Throws Error if this is root, and another user controls the session or a link that leads to it.
  explicit SamplesDirectory(std::string session);

  // For system calls. It stays the same.
  [[nodiscard]] const std::string& path() const { return path_; }
  // Creates it anew if it was deleted. Throws Error.
  void restore();
  // Throws Error if this is root, and another user controls that profile.
  void check_profile(const std::string& name) const;
  // Gives a new entry to the user who ran sudo, unless the session is closed to all but root.
  void hand_over(const std::string& entry) const;

 private:
  std::string session_;
  std::string path_;
  UniqueFd held_;  // `path_` leads through this, if other users could change where the plain path leads
};

}  // namespace opaline::db
