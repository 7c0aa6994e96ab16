#pragma once

#include <functional>
#include <memory>
#include <string>

#include "libevents/kernel/record_source.h"
#include "libevents/perf_data/perf_order.h"
#include "libutil/error.h"
#include "libutil/program.h"

struct ZSTD_DCtx_s;

namespace opaline {

// Reads perf.data in its file or pipe form, of either byte order. The bytes are untrusted: anything
// malformed throws an Error that names the file and the place.
class PerfFile : public RecordSource {
 public:
  // `fd` stays the caller's. It must be seekable unless it holds the pipe form.
  PerfFile(int fd, std::string name, Notify notify);

  // A killed perf has not said which machine it ran on.
  [[nodiscard]] SourceDescription describe() const override;
  // Each call reads one buffer of the file.
  void drain(RecordSink& sink) override;
  [[nodiscard]] bool has_ended() const override { return has_ended_; }
  void finish(RecordSink& sink) override;

  [[nodiscard]] uint64_t bytes_read() const { return position_; }

 private:
  // Bytes that are cut into records. Each refill makes a new buffer, since queued records share the old one.
  struct Window {
    std::shared_ptr<std::string> buffer;
    std::string_view rest;

    // Keeps `rest`, and returns room after it for `fill`, which gives the bytes that it used.
    size_t refill(const std::function<size_t(std::span<char>)>& fill);
  };

  [[nodiscard]] Error malformed(const std::string& what, uint64_t place) const;
  std::string read_section(ByteCursor& place) const;
  void read_file_header(ByteCursor header);
  void read_features(ByteCursor flags, uint64_t table);
  // Returns false at the end of the data.
  bool read_more();
  // Empty if the window holds no whole record.
  std::string_view take_record(Window& window) const;
  void handle(const Window& window, std::string_view record, RecordSink& sink);
  void unpack(std::string_view packed, RecordSink& sink);

  int fd_;
  std::string name_;
  Notify notify_;
  PerfHeader header_;  // in the pipe form it comes as records, before the first sample
  PerfRecordOrder order_{header_};
  bool has_ended_ = false;
  uint64_t position_ = 0;             // of the next read
  std::optional<uint64_t> data_end_;  // nullopt in a pipe, and if perf was killed
  uint64_t record_place_ = 0;
  uint64_t bytes_to_skip_ = 0;  // trace data that follows a record
  Window input_;
  Window unpacked_;
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> unpacker_;
};

}  // namespace opaline
