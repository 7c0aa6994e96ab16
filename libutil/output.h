#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/staging.h"
#include "libutil/text.h"

namespace opaline {

// Buffered results, for standard output or a file. A failed write throws Error.
class Output {
 public:
  // An empty path is standard output. A plain file stays as it was until `finish`, and keeps its owner,
  // mode and links.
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
  // So that a bad path shows before there is something to write. The file is not changed.
  void open();
  // Must be called for the result to be whole. What is written later is appended.
  void finish();

 private:
  static constexpr size_t kBufferSize = 60 << 10;

  enum class Method : uint8_t {
    kUndecided,
    kStream,     // standard output, a device or a FIFO
    kReplace,    // a new file takes the name
    kOverwrite,  // no new file can stand in for the old one, so the result waits in memory
  };

  Method open_file();
  void flush();
  void overwrite();
  void replace();
  [[nodiscard]] Error failure(int code) const;

  std::string path_;
  Method method_ = Method::kUndecided;
  std::string target_;  // where the links of `path_` lead
  std::unique_ptr<TemporaryPath> temporary_;
  UniqueFd file_;
  std::string buffer_;
};

}  // namespace opaline
