#include "libevents/perf_data/perf_file.h"

#include <sys/stat.h>
#include <zstd.h>

#include <cerrno>

#include "libutil/file.h"
#include "libutil/text.h"

namespace opaline {
namespace {

enum OwnRecord {
  kFirstOwn = 64,
  kTracingData = 66,
  kEndOfRound = 68,
  kAuxTrace = 71,
  kCompressed = 81,
  kCompressedAligned = 83
};

constexpr uint64_t kPipeHeaderSize = 16;
constexpr uint64_t kFileHeaderSize = 104;
constexpr uint64_t kLargestSection = 64 << 20;
constexpr size_t kBufferSize = 256 << 10;
constexpr int kHostFeature = 3;
constexpr int kDirectoryFeature = 24;

}  // namespace

size_t PerfFile::Window::refill(const std::function<size_t(std::span<char>)>& fill) {
  // In place while there is room: the records before `rest` stay where they are.
  const size_t used = buffer ? static_cast<size_t>(rest.end() - buffer->data()) : 0;
  if (!buffer || buffer->size() - used < kBufferSize / 16) {
    auto fresh = std::make_shared<std::string>(kBufferSize, '\0');
    rest = {fresh->data(), rest.copy(fresh->data(), rest.size())};
    buffer = std::move(fresh);
  }
  const size_t added = fill(std::span(*buffer).subspan(static_cast<size_t>(rest.end() - buffer->data())));
  rest = {rest.data(), rest.size() + added};
  return added;
}

PerfFile::PerfFile(int fd, std::string name, Notify notify)
    : fd_(fd),
      name_(std::move(name)),
      notify_(std::move(notify)),
      unpacker_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  for (bool has_more = true; has_more && input_.rest.size() < kFileHeaderSize;) has_more = read_more();
  if (input_.rest.starts_with("2ELIFREP")) {
    header_.order = std::endian::big;
  } else if (!input_.rest.starts_with("PERFILE2")) {
    throw Error(
        "cannot import " + name_,
        input_.rest.empty() ? "it is empty" : "it does not start as perf.data from Linux 3.4 or later does",
        "give a perf.data file, or an OProfile session or archive");
  }
  ByteCursor header(input_.rest.substr(8), header_.order);
  if (header.u64() == kPipeHeaderSize) {
    input_.rest.remove_prefix(kPipeHeaderSize);
  } else {
    read_file_header(header);
  }
}

Error PerfFile::malformed(const std::string& what, uint64_t place) const {
  return {"cannot import " + name_, sformat("{}, at byte {}", what, place),
          "the file is damaged or cut short; copy or record it again"};
}

std::string PerfFile::read_section(ByteCursor& place) const {
  const uint64_t offset = place.u64();
  const uint64_t size = place.u64();
  if (size > kLargestSection)
    throw malformed(sformat("a header section is larger than {}", human_size(kLargestSection)), offset);
  std::string bytes(static_cast<size_t>(size), '\0');
  if (place.overran() || read_at(fd_, offset, bytes) != size)
    throw malformed("a header section lies past the end", offset);
  return bytes;
}

void PerfFile::read_file_header(ByteCursor header) {
  if (lseek(fd_, 0, SEEK_CUR) < 0)
    throw Error("cannot import " + name_, "this form of perf.data cannot be read from a pipe",
                "give the file's name");
  const uint64_t entry_size = header.u64();
  const std::string entries = read_section(header);
  uint64_t id_bytes = 0;
  for (ByteCursor cursor(entries, header_.order); !cursor.rest().empty();) {
    const std::string_view attr = cursor.take(entry_size - 16);
    const std::string ids = read_section(cursor);
    id_bytes += ids.size();
    if (id_bytes > kLargestSection || !header_.add_event(attr, ids)) {
      throw malformed(sformat("an event is malformed, or there are more than {}", kMostPerfEvents), 16);
    }
  }
  position_ = header.u64();
  const uint64_t data_size = header.u64();
  header.take(16);
  struct stat status {};
  fstat(fd_, &status);
  const auto file_size = static_cast<uint64_t>(status.st_size);
  if (header.overran() || position_ > file_size) throw malformed("the header is cut short", file_size);
  if (data_size == 0 || data_size > file_size - position_) {
    notify_(sformat(
        "{} has no end: perf was killed, or the file was cut; importing the records that are there", name_));
  } else {
    data_end_ = position_ + data_size;
    read_features(header, *data_end_);
  }
  input_ = {};
  lseek(fd_, static_cast<off_t>(position_), SEEK_SET);
}

void PerfFile::read_features(ByteCursor flags, uint64_t table) {
  uint64_t features = flags.u64();
  // A 32-bit big-endian machine writes the two halves in the other order. That shows in the bit for the
  // host's name, which perf always sets.
  if (header_.order == std::endian::big && (features >> kHostFeature & 1) == 0)
    features = std::rotl(features, 32);
  if ((features >> kDirectoryFeature & 1) != 0) {
    throw Error("cannot import " + name_, "it is part of a directory from 'perf record --threads'",
                "record without that option");
  }
  for (; features != 0; features &= features - 1, table += 16) {
    const auto feature = static_cast<uint64_t>(std::countr_zero(features));
    if (!PerfHeader::is_wanted(feature)) continue;
    std::string entry(16, '\0');
    entry.resize(read_at(fd_, table, entry));
    ByteCursor place(entry, header_.order);
    if (!header_.add_feature(feature, read_section(place)))
      throw malformed(sformat("header feature {} is malformed", feature), table);
  }
}

bool PerfFile::read_more() {
  const size_t added = input_.refill([this](std::span<char> room) {
    const uint64_t wanted = data_end_ ? std::min<uint64_t>(room.size(), *data_end_ - position_) : room.size();
    const ssize_t got = read(fd_, room.data(), static_cast<size_t>(wanted));
    if (got < 0) throw file_error("cannot read " + name_, errno);
    return static_cast<size_t>(got);
  });
  position_ += added;
  return added != 0;
}

std::string_view PerfFile::take_record(Window& window) const {
  if (window.rest.size() < 8) return {};
  const auto size = load<uint16_t>(&window.rest[6], header_.order);
  if (size < 8) throw malformed(sformat("a record claims to have {}", counted(size, "byte")), record_place_);
  if (size > window.rest.size()) return {};
  const std::string_view record = window.rest.substr(0, size);
  window.rest.remove_prefix(size);
  return record;
}

void PerfFile::handle(const Window& window, std::string_view record, RecordSink& sink) {
  const auto type = load<uint32_t>(record.data(), header_.order);
  ByteCursor body(record.substr(8), header_.order);
  if (type == kEndOfRound) order_.end_round(sink);
  if (type == kTracingData) bytes_to_skip_ = body.u32();
  if (type == kAuxTrace) bytes_to_skip_ = body.u64();
  const bool is_valid =
      type < kFirstOwn ? order_.add({window.buffer, record}, sink) : header_.add_record(type, record);
  if (!is_valid) {
    throw malformed(sformat("a record of type {} is malformed, or of no known event", type), record_place_);
  }
}

// All compressed records together are one zstd stream, and a record can span two of them.
void PerfFile::unpack(std::string_view packed, RecordSink& sink) {
  ZSTD_inBuffer input{packed.data(), packed.size(), 0};
  for (bool is_full = true; is_full || input.pos < input.size;) {
    unpacked_.refill([&](std::span<char> room) {
      ZSTD_outBuffer output{room.data(), room.size(), 0};
      const size_t result = ZSTD_decompressStream(unpacker_.get(), &output, &input);
      if (ZSTD_isError(result) != 0)
        throw malformed(sformat("compressed data is malformed ({})", ZSTD_getErrorName(result)),
                        record_place_);
      is_full = output.pos == output.size;
      return output.pos;
    });
    for (auto record = take_record(unpacked_); !record.empty(); record = take_record(unpacked_))
      handle(unpacked_, record, sink);
  }
}

SourceDescription PerfFile::describe() const {
  SourceDescription source{.machine = header_.machine, .byte_order = header_.order};
  for (const PerfEvent& event : header_.events) {
    source.events.push_back({event.describe(), event.stack_mode()});
    if (event.attr.sample_max_stack != 0) source.longest_chain = event.attr.sample_max_stack;
  }
  return source;
}

void PerfFile::drain(RecordSink& sink) {
  for (;;) {
    const auto skipped = static_cast<size_t>(std::min<uint64_t>(bytes_to_skip_, input_.rest.size()));
    input_.rest.remove_prefix(skipped);
    bytes_to_skip_ -= skipped;
    record_place_ = position_ - input_.rest.size();
    const std::string_view record = take_record(input_);
    if (record.empty()) break;
    const auto type = load<uint32_t>(record.data(), header_.order);
    ByteCursor body(record.substr(8), header_.order);
    if (type == kCompressed || type == kCompressedAligned) {
      unpack(type == kCompressed ? body.rest() : body.take(body.u64()), sink);
    } else {
      handle(input_, record, sink);
    }
  }
  has_ended_ = !read_more();
}

void PerfFile::finish(RecordSink& sink) {
  if (!input_.rest.empty() && data_end_)
    throw malformed("a record runs past the end of the data", record_place_);
  if (!input_.rest.empty())
    notify_(sformat("the last record of {} is cut short, at byte {}, and left out", name_, record_place_));
  order_.finish(sink);
}

}  // namespace opaline
