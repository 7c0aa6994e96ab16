#include "libutil/error.h"

#include <cerrno>
#include <system_error>

namespace opaline {
namespace {

const char* file_remedy(int code) {
  switch (code) {
    case ENOSPC:
    case EDQUOT:
      return "free some space there, or use another directory";
    case EFBIG:
      return "raise the file size limit (ulimit -f)";
    case EACCES:
    case EPERM:
      return "check its owner and permissions, or use another path";
    case EROFS:
      return "use a directory on a writable file system";
    case ENOENT:
    case ENOTDIR:
    case EISDIR:
    case EEXIST:
      return "check the path";
    case EIO:
    case ETIMEDOUT:
      return "check the device, or the NFS server and the network";
    case ESTALE:
      return "the directory was removed or its export changed; check it, and mount it again if need be";
    case EMFILE:
      return "raise the descriptor limit (ulimit -n)";
    default:
      return "";
  }
}

}  // namespace

std::string describe_errno(int code) { return std::generic_category().message(code); }

Error file_error(const std::string& failure, int code) {
  return {failure, describe_errno(code), file_remedy(code)};
}

}  // namespace opaline
