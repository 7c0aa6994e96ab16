#include "libdb/block.h"

#include <algorithm>
#include <array>

#include "libdb/columns.h"

namespace opaline::db {
namespace {

enum class BlockKind : uint8_t { kRun = 1, kSlice = 2 };

enum Column {
  kHead,
  kSizes,
  kText,
  kThreadIds,
  kFrameImages,
  kFrameOffsets,
  kNodeParents,
  kNodeFrames,
  kSymbolStarts,
  kSymbolRemainders,
  kSymbolSizes,
  kSymbolNames,
  kCountOwners,
  kCountNodes,
  kCountSamples,
  kCountWeights,
  kNotes,
  kColumnCount
};
template <typename Coder>
using Columns = std::array<Coder, kColumnCount>;

// Each `code_` function writes a const value to ColumnWriters, or fills a value from ColumnReaders.

void code_run(auto& column, auto& run) {
  column.number(run.id);
  column.text(run.event.name);
  column.text(run.event.description);
  column.number(run.event.period);
  column.number(run.event.frequency);
  column.number(run.event.requested_frequency);
  column.number(run.event.unit_mask);
  column.number(run.event.counts_nanoseconds);
  column.number(run.event.kernel);
  column.number(run.event.user);
  column.number(run.event.is_duration);
  column.text(run.event.core_type);
  column.text(run.machine.host);
  column.text(run.machine.architecture);
  column.text(run.machine.cpu);
  column.text(run.machine.kernel_release);
  column.number(run.machine.cpu_count);
  column.number(run.machine.kilohertz);
  column.text(run.machine.boot_id);
  column.text(run.target);
  column.number(run.stacks);
  column.number(run.separate_threads);
  column.number(run.serial);
  column.size_of(run.counters, column);
  for (auto& name : run.counters) column.text(name);
}

void code_head(auto& columns, auto& block) {
  auto& head = columns[kHead];
  head.number(block.place.run_id);
  head.number(block.place.first_slice);
  head.increase(block.place.last_slice, block.place.first_slice);
  head.number(block.place.samples_before);
  head.number(block.place.samples);
  head.number(block.place.level);
  head.number(block.slice.ends_run);
  head.number(block.slice.time.begin);
  head.difference(block.slice.time.end, static_cast<uint64_t>(block.slice.time.begin));
  head.number(block.slice.time.wall_end);
  for (const auto field :
       {&TableSizes::images, &TableSizes::threads, &TableSizes::frames, &TableSizes::nodes}) {
    head.number(block.first_ids.*field);
  }
  for (const auto field : kStatisticsFields) head.number(block.slice.statistics.*field);
  head.size_of(block.slice.counters, head);
  for (auto& value : block.slice.counters) head.increase(value, kUnknownCount);
}

void code_images(auto& columns, auto& images) {
  auto& text = columns[kText];
  columns[kSizes].size_of(images, text);
  for (auto& image : images) {
    text.number(image.kind);
    text.name(image.path);
    text.name(image.identity);
    text.name(image.origin);
    text.number(image.names_hash);
    text.size_of(image.segments, text);
    for (auto& segment : image.segments) {
      text.number(segment.offset);
      text.difference(segment.address, segment.offset);
      text.number(segment.size);
    }
  }
}

void code_threads(auto& columns, auto& threads) {
  columns[kSizes].size_of(threads, columns[kThreadIds]);
  uint32_t last_pid = 0;
  for (auto& thread : threads) {
    columns[kThreadIds].difference(thread.pid, last_pid);
    columns[kThreadIds].difference(thread.tid, thread.pid);
    columns[kText].name(thread.name);
    columns[kText].name(thread.application);
    columns[kText].name(thread.process);
    columns[kText].name(thread.cgroup);
    last_pid = thread.pid;
  }
}

void code_frames(auto& columns, auto& frames) {
  columns[kSizes].size_of(frames, columns[kFrameOffsets]);
  Frame last;
  for (auto& frame : frames) {
    columns[kFrameImages].increase(frame.image, last.image);
    columns[kFrameOffsets].increase(frame.offset, frame.image == last.image ? last.offset : 0);
    last = frame;
  }
}

// Nodes come depth first, so a parent is mostly a few steps back, or an old node a little after the last.
void code_parent(ColumnWriter& column, uint32_t parent, uint32_t id, uint32_t first_id, uint32_t& last_old) {
  if (parent != kNone && parent >= first_id) {
    column.number(uint64_t{id - parent} << 1);
  } else {
    column.number(uint64_t{parent - std::exchange(last_old, parent)} << 1 | 1);
  }
}

void code_parent(ColumnReader& column, uint32_t& parent, uint32_t id, uint32_t, uint32_t& last_old) {
  const uint64_t code = column.next();
  const auto distance = static_cast<uint32_t>(code >> 1);
  parent = (code & 1) == 0 ? id - distance : last_old += distance;
}

void code_nodes(auto& columns, auto& nodes, uint32_t first_id) {
  columns[kSizes].size_of(nodes, columns[kNodeFrames]);
  uint32_t id = first_id;
  uint32_t last_old_parent = kNone;
  uint32_t last_frame = 0;
  for (auto& node : nodes) {
    code_parent(columns[kNodeParents], node.parent, id++, first_id, last_old_parent);
    columns[kNodeFrames].difference(node.frame, last_frame);
    last_frame = node.frame;
  }
}

void code_symbols(auto& columns, auto& symbols) {
  columns[kSizes].size_of(symbols, columns[kSymbolNames]);
  Frame last_end;
  for (auto& symbol : symbols) {
    columns[kFrameImages].increase(symbol.image, last_end.image);
    // Most functions start at a multiple of 16.
    uint64_t sixteens = symbol.offset / 16;
    uint64_t remainder = symbol.offset % 16;
    columns[kSymbolStarts].increase(sixteens, symbol.image == last_end.image ? last_end.offset / 16 : 0);
    columns[kSymbolRemainders].number(remainder);
    if constexpr (!std::is_const_v<std::remove_reference_t<decltype(symbol)>>)
      symbol.offset = sixteens * 16 + remainder;
    columns[kSymbolSizes].number(symbol.size);
    columns[kSymbolNames].name(symbol.name);
    last_end = {symbol.image, symbol.offset + symbol.size};
  }
}

void code_counts(auto& columns, auto& slice) {
  columns[kCountOwners].size_of(slice.notes, columns[kNotes]);
  for (auto& note : slice.notes) columns[kNotes].name(note);
  auto& counts = slice.counts;
  columns[kCountOwners].size_of(counts, columns[kCountNodes]);
  CountKey last;
  for (auto& [key, amount] : counts) {
    columns[kCountOwners].increase(key.thread, last.thread);
    columns[kCountOwners].increase(key.cpu, last.cpu);
    columns[kCountNodes].increase(key.node, key.thread == last.thread && key.cpu == last.cpu ? last.node : 0);
    columns[kCountSamples].number(amount.samples);
    columns[kCountWeights].number(amount.weight);
    last = key;
  }
}

void code_tables(auto& columns, auto& block) {
  code_images(columns, block.slice.tables.images);
  code_threads(columns, block.slice.tables.threads);
  code_frames(columns, block.slice.tables.frames);
  code_nodes(columns, block.slice.tables.nodes, block.first_ids.nodes);
  code_symbols(columns, block.slice.tables.symbols);
}

bool is_consistent(const Block& block) {
  const Tables& added = block.slice.tables;
  const uint64_t images = uint64_t{block.first_ids.images} + added.images.size();
  const uint64_t threads = uint64_t{block.first_ids.threads} + added.threads.size();
  const uint64_t frames = uint64_t{block.first_ids.frames} + added.frames.size();
  const uint64_t nodes = uint64_t{block.first_ids.nodes} + added.nodes.size();
  uint32_t id = block.first_ids.nodes;
  for (const Node& node : added.nodes) {
    if (node.frame >= frames || (node.parent != kNone && node.parent >= id)) return false;
    ++id;
  }
  const auto in_known_image = [&](const auto& entry) { return entry.image < images; };
  // Sums and differences of times must not overflow.
  const auto is_time = [](int64_t time) { return time >= 0 && time <= kLatestTime; };
  const TimeSpan& time = block.slice.time;
  return std::max({images, threads, frames, nodes}) <= kMaxTableEntries &&
         block.place.first_slice <= block.place.last_slice && is_time(time.begin) && is_time(time.end) &&
         is_time(time.wall_end) &&
         std::ranges::all_of(added.images, [](const Image& image) { return image.kind < ImageKind::kEnd; }) &&
         std::ranges::all_of(added.frames, in_known_image) &&
         std::ranges::all_of(added.symbols, in_known_image);
}

Block decode_part(ColumnReader& payload, BlockPart part, Decompressor& decompressor) {
  Columns<std::string> unpacked;
  Columns<ColumnReader> columns;
  size_t room = kMaxBlockBytes;
  for (size_t i = 0; i < (part == BlockPart::kHead     ? kSizes
                          : part == BlockPart::kTables ? kCountOwners
                                                       : kColumnCount);
       ++i) {
    const uint64_t size_and_flag = payload.next();
    std::string_view bytes = payload.take(size_and_flag >> 1);
    if (part == BlockPart::kCounts && i != kHead && i < kCountOwners) continue;
    if ((size_and_flag & 1) != 0) {
      auto plain = decompressor.decompress(bytes, room);
      if (!plain) throw MalformedBlock();
      bytes = unpacked[i] = std::move(*plain);
      room -= bytes.size();
    }
    columns[i] = ColumnReader(bytes);
  }
  Block block;
  code_head(columns, block);
  if (part == BlockPart::kTables) code_tables(columns, block);
  if (part == BlockPart::kCounts) code_counts(columns, block.slice);
  if (!is_consistent(block)) throw MalformedBlock();
  return block;
}

template <typename T>
std::optional<T> decode_kind(std::string_view payload, BlockKind kind, const auto& decode) {
  try {
    ColumnReader reader(payload);
    return reader.next() == static_cast<uint64_t>(kind) ? std::optional<T>(decode(reader)) : std::nullopt;
  } catch (const MalformedBlock&) {
    return std::nullopt;
  } catch (const protozero::exception&) {
    return std::nullopt;
  }
}

}  // namespace

std::string encode(const Run& run) {
  ColumnWriter payload;
  payload.number(BlockKind::kRun);
  code_run(payload, run);
  return payload.bytes();
}

std::string encode(const Block& block, Compressor& compressor) {
  constexpr size_t kSmallestToCompress = 24;
  Columns<ColumnWriter> columns;
  code_head(columns, block);
  code_tables(columns, block);
  code_counts(columns, block.slice);
  std::string payload(1, static_cast<char>(BlockKind::kSlice));
  for (const ColumnWriter& column : columns) {
    const std::string& plain = column.bytes();
    const int level = &column == &columns[kSymbolNames] ? 8 : 1;  // only names repay a longer search
    const bool stays_plain = plain.size() < kSmallestToCompress || &column == &columns[kHead];
    const std::string packed = stays_plain ? plain : compressor.compress(plain, level);
    const bool is_packed = packed.size() < plain.size();
    const std::string& stored = is_packed ? packed : plain;
    protozero::add_varint_to_buffer(&payload, uint64_t{stored.size()} << 1 | (is_packed ? 1 : 0));
    payload += stored;
  }
  return payload;
}

std::optional<Run> decode_run(std::string_view payload) {
  return decode_kind<Run>(payload, BlockKind::kRun, [](ColumnReader& reader) {
    Run run;
    code_run(reader, run);
    if (run.stacks >= StackMode::kEnd) throw MalformedBlock();
    return run;
  });
}

std::optional<Block> decode_block(std::string_view payload, BlockPart part, Decompressor& decompressor) {
  return decode_kind<Block>(payload, BlockKind::kSlice,
                            [&](ColumnReader& reader) { return decode_part(reader, part, decompressor); });
}

void sort_counts(std::vector<Count>& counts) {
  std::ranges::sort(counts, {}, [](const Count& count) {
    return std::pair(uint64_t{count.key.thread} << 32 | count.key.cpu, count.key.node);
  });
}

}  // namespace opaline::db
