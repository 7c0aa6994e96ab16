#include "libutil/compress.h"

#include <zstd.h>

#include <new>

#include "libutil/error.h"

namespace opaline {

Compressor::Compressor() : context_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  if (!context_) throw std::bad_alloc();
  ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_hashLog, 14);
  ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_chainLog, 14);
}

std::string Compressor::compress(std::string_view bytes, int level) {
  ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_compressionLevel, level);
  std::string frame(ZSTD_compressBound(bytes.size()), '\0');
  const size_t size = ZSTD_compress2(context_.get(), frame.data(), frame.size(), bytes.data(), bytes.size());
  if (ZSTD_isError(size) != 0) throw Error("cannot compress", ZSTD_getErrorName(size));
  frame.resize(size);
  frame.shrink_to_fit();
  return frame;
}

Decompressor::Decompressor() : context_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  if (!context_) throw std::bad_alloc();
}

std::optional<std::string> Decompressor::decompress(std::string_view frame, size_t limit) {
  // The values for "unknown" and "error" are past any limit.
  const auto size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size > limit) return std::nullopt;
  std::string bytes(static_cast<size_t>(size), '\0');
  if (ZSTD_decompressDCtx(context_.get(), bytes.data(), bytes.size(), frame.data(), frame.size()) != size) {
    return std::nullopt;
  }
  return bytes;
}

}  // namespace opaline
