#include "libutil/output.h"

#include <fcntl.h>

#include <cerrno>

#include "libutil/error.h"
#include "libutil/program.h"

namespace opaline {

void Output::flush() {
  if (!path_.empty() && !file_)
    file_ = UniqueFd(open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if ((!path_.empty() && !file_) || !write_all(path_.empty() ? STDOUT_FILENO : file_.get(), buffer_)) {
    if (errno == EPIPE) throw ClosedPipe();
    throw file_error("cannot write " + (path_.empty() ? "the report" : path_), errno);
  }
  buffer_.clear();
}

void Output::finish() {
  flush();
  // NFS reports a full disk only when a descriptor is closed.
  if (file_ && close(dup(file_.get())) != 0) throw file_error("cannot write " + path_, errno);
}

}  // namespace opaline
