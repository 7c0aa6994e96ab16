#include "libevents/perf_data/perf_order.h"

#include <algorithm>

namespace opaline {
namespace {

// Older files have no rounds, so the older half of the queue is passed on at this size.
constexpr size_t kMostQueuedBytes = 24 << 20;
constexpr size_t kMostDeferredPerThread = 4096;

bool is_deferred(const SampleRecord& sample) {
  return sample.chain.size() >= 2 && sample.chain[sample.chain.size() - 2] == kContextUserDeferred;
}

}  // namespace

void PerfRecordOrder::decode(const StoredRecord& stored, Record& record) {
  while (decoders_.size() < header_.events.size())
    decoders_.emplace_back(header_.events[decoders_.size()].attr, header_.order);
  record = {.event = stored.event, .cpu = db::kNone};
  decoders_[stored.event].decode(stored.bytes, record);
}

bool PerfRecordOrder::add(StoredRecord record, RecordSink& sink) {
  const auto event = header_.event_of(record.bytes);
  if (!event) return false;
  record.event = *event;
  Record decoded;
  decode(record, decoded);
  if (std::holds_alternative<std::monostate>(decoded.body))
    return load<uint32_t>(record.bytes.data(), header_.order) != PERF_RECORD_SAMPLE;
  // What perf made up from /proc has no time.
  if (decoded.time == kNoTime) {
    deliver(record, sink);
    return true;
  }
  record.time = decoded.time;
  latest_ = std::max(latest_, record.time);
  has_loss_records_ |= std::holds_alternative<LostRecord>(decoded.body);
  queued_bytes_ += record.bytes.size() + sizeof(StoredRecord);
  queue_.push_back(std::move(record));
  if (queued_bytes_ > kMostQueuedBytes) {
    std::ranges::stable_sort(queue_, {}, &StoredRecord::time);
    deliver_until(queue_[queue_.size() / 2].time, sink);
  }
  return true;
}

void PerfRecordOrder::end_round(RecordSink& sink) {
  deliver_until(latest_of_last_round_, sink);
  latest_of_last_round_ = latest_;
}

void PerfRecordOrder::finish(RecordSink& sink) {
  deliver_until(INT64_MAX, sink);
  while (!deferred_.empty()) release_deferred(deferred_.begin()->first, {}, sink);
}

void PerfRecordOrder::deliver_until(int64_t time, RecordSink& sink) {
  std::ranges::stable_sort(queue_, {}, &StoredRecord::time);
  const auto end = std::ranges::upper_bound(queue_, time, {}, &StoredRecord::time);
  for (auto record = queue_.begin(); record != end; ++record) {
    queued_bytes_ -= record->bytes.size() + sizeof(StoredRecord);
    deliver(*record, sink);
  }
  queue_.erase(queue_.begin(), end);
}

void PerfRecordOrder::deliver(const StoredRecord& stored, RecordSink& sink) {
  Record record;
  decode(stored, record);
  if (const auto* const sample = std::get_if<SampleRecord>(&record.body);
      sample != nullptr && is_deferred(*sample)) {
    // A copy, so that a thread that stays in the kernel does not hold a large buffer.
    auto bytes = std::make_shared<const std::string>(stored.bytes);
    std::vector<StoredRecord>& waiting = deferred_[record.tid];
    waiting.push_back({bytes, *bytes, stored.time, stored.event});
    if (waiting.size() > kMostDeferredPerThread) release_deferred(record.tid, {}, sink);
    return;
  }
  if (const auto* const deferred = std::get_if<DeferredChainRecord>(&record.body))
    return release_deferred(record.tid, *deferred, sink);
  if (std::holds_alternative<ExitRecord>(record.body)) release_deferred(record.tid, {}, sink);
  if (auto* const map = std::get_if<MapRecord>(&record.body); map != nullptr && map->build_id.empty()) {
    const auto found =
        header_.build_ids.find(map->path.starts_with(kPerfKernelName) ? kPerfKernelName : map->path);
    if (found != header_.build_ids.end()) map->build_id = found->second;
  }
  // Two records that perf makes up are left out. Its fork of a process that was already running would give
  // that its parent's mappings, and its total of losses at the end repeats the kernel's records.
  const auto* const fork = std::get_if<ForkRecord>(&record.body);
  const bool is_made_up =
      record.time == kNoTime && ((fork != nullptr && fork->parent_pid != record.pid) ||
                                 (has_loss_records_ && std::holds_alternative<LostRecord>(record.body)));
  if (!is_made_up && !std::holds_alternative<TallyRecord>(record.body)) sink.accept(record);
}

void PerfRecordOrder::release_deferred(uint32_t tid, const DeferredChainRecord& deferred, RecordSink& sink) {
  const auto found = deferred_.find(tid);
  if (found == deferred_.end()) return;
  const std::vector<StoredRecord> waiting = std::move(found.value());
  deferred_.erase(found);
  const std::vector<uint64_t> user_part(deferred.chain.begin(), deferred.chain.end());
  for (const StoredRecord& stored : waiting) {
    Record record;
    decode(stored, record);
    auto& sample = std::get<SampleRecord>(record.body);
    std::vector<uint64_t> chain(sample.chain.begin(), sample.chain.end() - 2);
    if (sample.chain.back() == deferred.cookie) {
      chain.push_back(PERF_CONTEXT_USER);
      std::ranges::copy_if(user_part, std::back_inserter(chain),
                           [](uint64_t entry) { return entry < PERF_CONTEXT_MAX; });
    }
    sample.chain = chain;
    sink.accept(record);
  }
}

}  // namespace opaline
