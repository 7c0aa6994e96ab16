#pragma once

#include <functional>
#include <memory>
#include <string>

#include "libevents/perf_data/perf_order.h"
#include "libutil/error.h"
#include "libutil/program.h"

struct ZSTD_DCtx_s;

namespace opaline {

// Reads perf.data in its file or pipe form, of either byte order. The bytes are untrusted: anything
// malformed throws an Error that names the file and the place.
class PerfFile {
 public:
  // `fd` stays the caller's. It must be seekable unless it holds the pipe form.
  PerfFile(int fd, std::string name, Notify notify);

  // In the pipe form it fills up while records are read, before the first sample.
  [[nodiscard]] const PerfHeader& header() const { return header_; }

  // Passes on all the records in the order of time. `progress` is told the bytes read, now and then.
  void read_records(RecordSink& sink, const std::function<void(uint64_t)>& progress);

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
  size_t read_more(std::span<char> room);
  // Empty if the window holds no whole record.
  std::string_view take_record(Window& window) const;
  void handle(const Window& window, std::string_view record, PerfRecordOrder& order);
  void unpack(std::string_view packed, PerfRecordOrder& order);

  int fd_;
  std::string name_;
  Notify notify_;
  PerfHeader header_;
  uint64_t position_ = 0;  // of the next read
  uint64_t data_end_ = UINT64_MAX;
  uint64_t record_place_ = 0;
  uint64_t bytes_to_skip_ = 0;  // trace data that follows a record
  Window input_;
  Window unpacked_;
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> unpacker_;
};

}  // namespace opaline
