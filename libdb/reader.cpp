#include "libdb/reader.h"

#include <algorithm>
#include <cerrno>
#include <iterator>

#include "config.h"
#include "libdb/count_table.h"
#include "libdb/framing.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/text.h"

namespace opaline::db {
namespace {

template <typename T>
void move_to_end(std::vector<T>& table, std::vector<T>& added) {
  table.insert(table.end(), std::make_move_iterator(added.begin()), std::make_move_iterator(added.end()));
}

// Adds up the blocks of one segment.
class SegmentSum {
 public:
  // A block may skip ids only as far as the bytes that are missing could have filled them.
  [[nodiscard]] bool can_follow(const Block& block, uint64_t damaged_bytes) const {
    const Tables& tables = total_.tables;
    const auto fits = [&](uint32_t first_id, size_t size, uint64_t entries_per_byte) {
      return first_id >= size && first_id - size <= (damaged_bytes + 1024) * entries_per_byte;
    };
    return fits(block.first_ids.images, tables.images.size(), 2) &&
           fits(block.first_ids.threads, tables.threads.size(), 64) &&
           fits(block.first_ids.frames, tables.frames.size(), 256) &&
           fits(block.first_ids.nodes, tables.nodes.size(), 256);
  }

  void add_tables(Block& block) {
    Tables& tables = total_.tables;
    Tables& added = block.slice.tables;
    const std::string damaged(kDamagedImage);
    tables.images.resize(block.first_ids.images, Image::marker(kDamagedImage));
    tables.threads.resize(block.first_ids.threads, Thread{0, 0, damaged, damaged});
    tables.frames.resize(block.first_ids.frames, Frame{kNone, 0});
    tables.nodes.resize(block.first_ids.nodes, Node{kNone, kNone});
    move_to_end(tables.images, added.images);
    move_to_end(tables.threads, added.threads);
    move_to_end(tables.frames, added.frames);
    move_to_end(tables.nodes, added.nodes);
    move_to_end(tables.symbols, added.symbols);
  }

  void add_counts(Slice& slice) {
    if (std::exchange(is_empty_, false)) total_.time.begin = slice.time.begin;
    total_.time = {total_.time.begin, slice.time.end, slice.time.wall_end};
    total_.statistics += slice.statistics;
    total_.ends_run |= slice.ends_run;
    move_to_end(total_.notes, slice.notes);
    for (const Count& count : slice.counts) counts_.add(count);
  }

  // Points the entries that damage took at the marker.
  Slice finish() {
    Tables& tables = total_.tables;
    const auto damaged_image = static_cast<uint32_t>(tables.images.size());
    const auto damaged_frame = static_cast<uint32_t>(tables.frames.size());
    tables.images.push_back(Image::marker(kDamagedImage));
    tables.frames.push_back({damaged_image, 0});
    for (Frame& frame : tables.frames) frame.image = std::min(frame.image, damaged_image);
    for (Node& node : tables.nodes) node.frame = std::min(node.frame, damaged_frame);
    total_.counts = counts_.take();
    return std::move(total_);
  }

 private:
  Slice total_;
  bool is_empty_ = true;
  CountTable counts_;
};

// For a segment whose first block is lost: the file's name still says which event it is.
Run run_from_file_name(std::string_view path, uint64_t id) {
  std::string_view name = base_name(path);
  Run run;
  run.id = id;
  run.event.name = take_field(name, '.');
  run.event.description = "description lost to damage";
  return run;
}

std::string describe_unreadable(std::string_view bytes) {
  if (bytes.empty())
    return "is empty: its collector was stopped, or the disk was full, before the first write";
  if (bytes.find_first_not_of('\0') == std::string_view::npos) {
    return "holds only zeros: what was written never reached the disk or the NFS server";
  }
  if (starts_like_segment(bytes))
    return "is damaged or cut short before its first block; copy it again if you can";
  return "is not an Opaline database; move it out of the session";
}

}  // namespace

DatabaseReader::Progress& DatabaseReader::progress_of(const Run& run) {
  const auto [entry, is_new] = progress_.try_emplace(run.id, Progress{.index = runs_.size()});
  if (is_new) runs_.push_back({.run = run});
  return entry.value();
}

bool DatabaseReader::advance(Progress& progress, const Block& block) {
  if (block.place.first_slice < progress.next_slice) return false;
  RunOutcome& outcome = runs_[progress.index];
  outcome.missing_slices += block.place.first_slice - progress.next_slice;
  outcome.missing_samples +=
      block.place.samples_before - std::min(progress.samples, block.place.samples_before);
  outcome.ended |= block.slice.ends_run;
  progress.next_slice = block.place.last_slice + 1;
  progress.samples = block.place.samples_before + block.slice.samples();
  return true;
}

void DatabaseReader::read_segment(const std::string& path, std::string_view bytes) {
  const auto header = decode_file_header(bytes);
  if (header && header->format_version > kFormatVersion) {
    throw Error(
        "cannot read " + path,
        sformat("it has format {} from Opaline {}, and this is Opaline {}, which reads up to format {}",
                header->format_version, header->writer_version, PACKAGE_VERSION, kFormatVersion),
        sformat("upgrade to Opaline {} or later", header->writer_version));
  }
  BlockScanner scanner(bytes.substr(header ? kFileHeaderSize : 0));
  SegmentSum sum;
  Progress* progress = nullptr;
  uint64_t malformed_bytes = 0;
  while (const auto payload = scanner.next()) {
    auto decoded = decode(*payload, decompressor_);
    const Run* const run = decoded ? std::get_if<Run>(&*decoded) : nullptr;
    Block* const block = decoded ? std::get_if<Block>(&*decoded) : nullptr;
    if (progress == nullptr && decoded) {
      progress = &progress_of(run != nullptr ? *run : run_from_file_name(path, block->place.run_id));
      if (run != nullptr) continue;
    }
    // After a power cut, a file can hold stale blocks of another run.
    if (block == nullptr || block->place.run_id != runs_[progress->index].run.id ||
        !sum.can_follow(*block, scanner.damaged_bytes() + malformed_bytes)) {
      malformed_bytes += payload->size();
      continue;
    }
    sum.add_tables(*block);
    if (advance(*progress, *block)) sum.add_counts(block->slice);
  }
  if (progress == nullptr) return notify_(path + " " + describe_unreadable(bytes));
  if (const uint64_t damaged = scanner.damaged_bytes() + malformed_bytes; damaged != 0) {
    notify_(sformat("{} is damaged: {} cannot be read, and the rest is reported; copy it again if you can",
                    path, counted(damaged, "byte")));
  }
  visit_({runs_[progress->index].run, sum.finish()});
}

void DatabaseReader::read_directory(const std::string& directory) {
  // An NFS client forgets what it knew of a name only when it lists the directory that holds it.
  list_directory(std::string(directory_name(directory)));
  const auto names = list_directory(directory);
  if (!names) throw file_error("cannot read " + directory, errno);
  for (const std::string& name : *names) {
    const std::string path = sformat("{}/{}", directory, name);
    if (name.starts_with('.') || is_directory(path)) continue;
    // Opened anew and read, never mapped or held: both go stale on NFS.
    if (const auto bytes = read_file(path, kMaxSegmentBytes)) {
      read_segment(path, *bytes);
    } else if (errno == EFBIG || errno == ENODEV) {
      notify_(sformat(
          "{} is not an Opaline database, which is a plain file of at most {}; move it out of the session",
          path, human_size(kMaxSegmentBytes)));
    } else if (errno != ENOENT) {
      throw file_error("cannot read " + path, errno);
    }
  }
}

}  // namespace opaline::db
