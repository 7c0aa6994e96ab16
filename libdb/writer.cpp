#include "libdb/writer.h"

#include <cctype>

#include "config.h"
#include "libdb/framing.h"
#include "libutil/text.h"

namespace opaline::db {
namespace {

// Readers hold one segment in memory.
constexpr uint64_t kSegmentBytes = 8 << 20;
constexpr size_t kMostTableMemory = size_t{128} << 20;

// Valid on FAT, never reused, and sorted in the order of writing.
std::string segment_name(const Run& run, uint32_t sequence) {
  std::string event = run.event.name.substr(0, 48);
  for (char& c : event) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '-') c = '_';
  }
  return sformat("{}.{:016x}.{:08}.opal", event, run.id, sequence);
}

}  // namespace

DatabaseWriter::DatabaseWriter(Storage& storage, Run run, size_t memory_limit)
    : storage_(storage), run_(std::move(run)), memory_limit_(std::min(memory_limit, kMostTableMemory)) {
  place_.run_id = run_.id;
  begin_segment();
}

void DatabaseWriter::begin_segment() {
  segment_.reset();
  tables_ = {};
  // Retries on a full disk must not leave a trail of useless files. The first one stays, to describe the run.
  if (!unused_segment_.empty() && segments_begun_ > 1) storage_.discard(unused_segment_);
  unused_segment_ = segment_name(run_, segments_begun_++);
  auto segment = storage_.create(unused_segment_);
  const std::string start = encode_file_header({kFormatVersion, PACKAGE_VERSION}) + frame_block(encode(run_));
  segment->append(start);
  segment->sync();
  segment_ = std::move(segment);
  segment_bytes_ = start.size();
  bytes_written_ += start.size();
}

void DatabaseWriter::write(const Slice& slice, Compressor& compressor) {
  // An idle target writes nothing, which spares flash.
  if (slice.counts.empty() && slice.tables.symbols.empty() && slice.notes.empty() &&
      slice.statistics == Statistics() && !slice.ends_run) {
    ++place_.last_slice;
    return;
  }
  if (!segment_ || segment_bytes_ > kSegmentBytes || tables_.memory() > memory_limit_) begin_segment();
  auto segment = std::move(segment_);  // dropped by any failure below
  Block block = tables_.extend(slice);
  block.place = place_;
  const std::string bytes = frame_block(encode(block, compressor));
  segment->append(bytes);
  segment->sync();
  if (!slice.ends_run) segment_ = std::move(segment);

  unused_segment_.clear();
  segment_bytes_ += bytes.size();
  bytes_written_ += bytes.size();
  place_.first_slice = ++place_.last_slice;
  place_.samples_before += slice.samples();
}

}  // namespace opaline::db
