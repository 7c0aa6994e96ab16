#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace opaline {

// zstd with working memory that is kept between calls and stays under 1 MB. Use from one thread.
class Compressor {
 public:
  Compressor();
  std::string compress(std::string_view bytes, int level = 1);

 private:
  std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)> context_;
};

class Decompressor {
 public:
  Decompressor();
  // Nullopt if `frame` is malformed, or would give more than `limit` bytes.
  std::optional<std::string> decompress(std::string_view frame, size_t limit);

 private:
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> context_;
};

std::string gzip(std::string_view bytes, int level);
// All that can be read from a descriptor, unpacked if it is in gzip's format. Throws an Error that names
// `source` if that fails, or gives more than `limit` bytes.
std::string read_unzipped(int fd, const std::string& source, size_t limit);

}  // namespace opaline
