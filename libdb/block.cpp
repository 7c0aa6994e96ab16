#include "libdb/block.h"

#include <algorithm>
#include <array>

#include "libdb/columns.h"

namespace opaline::db {
namespace {

enum class BlockKind : uint8_t { kRun = 1, kSlice = 2 };

enum Column {
  kHead,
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
  column.text(run.machine.host);
  column.text(run.machine.architecture);
  column.text(run.machine.cpu);
  column.text(run.machine.kernel_release);
  column.number(run.machine.cpu_count);
  column.number(run.machine.kilohertz);
  column.text(run.target);
  column.number(run.stacks);
  column.number(run.separate_threads);
}

void code_head(auto& columns, auto& block) {
  auto& head = columns[kHead];
  head.number(block.place.run_id);
  head.number(block.place.first_slice);
  head.increase(block.place.last_slice, block.place.first_slice);
  head.number(block.place.samples_before);
  head.number(block.slice.ends_run);
  head.number(block.slice.time.begin);
  head.difference(block.slice.time.end, static_cast<uint64_t>(block.slice.time.begin));
  head.number(block.slice.time.wall_end);
  for (const auto field :
       {&TableSizes::images, &TableSizes::threads, &TableSizes::frames, &TableSizes::nodes}) {
    head.number(block.first_ids.*field);
  }
  for (const auto field : kStatisticsFields) head.number(block.slice.statistics.*field);
  head.size_of(block.slice.notes, columns[kText]);
  for (auto& note : block.slice.notes) columns[kText].name(note);
}

void code_images(auto& columns, auto& images) {
  auto& text = columns[kText];
  columns[kHead].size_of(images, text);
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
  columns[kHead].size_of(threads, columns[kThreadIds]);
  uint32_t last_pid = 0;
  for (auto& thread : threads) {
    columns[kThreadIds].difference(thread.pid, last_pid);
    columns[kThreadIds].difference(thread.tid, thread.pid);
    columns[kText].name(thread.name);
    columns[kText].name(thread.application);
    last_pid = thread.pid;
  }
}

void code_frames(auto& columns, auto& frames) {
  columns[kHead].size_of(frames, columns[kFrameOffsets]);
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
  columns[kHead].size_of(nodes, columns[kNodeFrames]);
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
  columns[kHead].size_of(symbols, columns[kSymbolNames]);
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

void code_counts(auto& columns, auto& counts) {
  columns[kHead].size_of(counts, columns[kCountNodes]);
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

void code_block(auto& columns, auto& block) {
  code_head(columns, block);
  code_images(columns, block.slice.tables.images);
  code_threads(columns, block.slice.tables.threads);
  code_frames(columns, block.slice.tables.frames);
  code_nodes(columns, block.slice.tables.nodes, block.first_ids.nodes);
  code_symbols(columns, block.slice.tables.symbols);
  code_counts(columns, block.slice.counts);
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
  return std::max({images, threads, frames, nodes}) <= kMaxTableEntries &&
         block.place.first_slice <= block.place.last_slice &&
         std::ranges::all_of(added.images, [](const Image& image) { return image.kind < ImageKind::kEnd; }) &&
         std::ranges::all_of(added.frames, in_known_image) &&
         std::ranges::all_of(added.symbols, in_known_image) &&
         std::ranges::all_of(block.slice.counts, [&](const Count& count) {
           return count.key.thread < threads && count.key.node < nodes;
         });
}

Block decode_block(ColumnReader& payload, Decompressor& decompressor) {
  Columns<std::string> unpacked;
  Columns<ColumnReader> columns;
  size_t room = kMaxBlockBytes;
  for (size_t i = 0; i < kColumnCount; ++i) {
    const uint64_t size_and_flag = payload.next();
    std::string_view bytes = payload.take(size_and_flag >> 1);
    if ((size_and_flag & 1) != 0) {
      auto plain = decompressor.decompress(bytes, room);
      if (!plain) throw MalformedBlock();
      bytes = unpacked[i] = std::move(*plain);
      room -= bytes.size();
    }
    columns[i] = ColumnReader(bytes);
  }
  Block block;
  code_block(columns, block);
  if (!is_consistent(block)) throw MalformedBlock();
  return block;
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
  code_block(columns, block);
  std::string payload(1, static_cast<char>(BlockKind::kSlice));
  for (const ColumnWriter& column : columns) {
    const std::string& plain = column.bytes();
    const int level = &column == &columns[kSymbolNames] ? 8 : 1;  // only names repay a longer search
    const std::string packed = plain.size() < kSmallestToCompress ? plain : compressor.compress(plain, level);
    const bool is_packed = packed.size() < plain.size();
    const std::string& stored = is_packed ? packed : plain;
    protozero::add_varint_to_buffer(&payload, uint64_t{stored.size()} << 1 | (is_packed ? 1 : 0));
    payload += stored;
  }
  return payload;
}

std::optional<std::variant<Run, Block>> decode(std::string_view payload, Decompressor& decompressor) {
  try {
    ColumnReader reader(payload);
    BlockKind kind{};
    reader.number(kind);
    if (kind == BlockKind::kSlice) return decode_block(reader, decompressor);
    Run run;
    code_run(reader, run);
    if (kind == BlockKind::kRun && run.stacks < StackMode::kEnd) return run;
    return std::nullopt;
  } catch (const MalformedBlock&) {
    return std::nullopt;
  } catch (const protozero::exception&) {
    return std::nullopt;
  }
}

}  // namespace opaline::db
