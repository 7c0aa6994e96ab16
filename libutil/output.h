#pragma once

#include <string>
#include <string_view>

#include "libutil/file.h"
#include "libutil/text.h"

namespace opaline {

// Buffered results, for standard output or a file. A failed write throws Error.
class Output {
 public:
  // An empty path is standard output. The file is not touched until there is something to write.
  explicit Output(std::string path = {}) : path_(std::move(path)) {}

  void write(std::string_view text) {
    buffer_ += text;
    if (buffer_.size() >= kBufferSize) flush();
  }
  template <typename... Args>
  void print(fmt::format_string<Args...> format, Args&&... args) {
    append_format(buffer_, format, std::forward<Args>(args)...);
    write({});
  }
  // Must be called for the result to be whole.
  void finish();

 private:
  static constexpr size_t kBufferSize = 60 << 10;

  void flush();

  std::string path_;
  UniqueFd file_;
  std::string buffer_;
};

}  // namespace opaline
