#pragma once

#include <memory>
#include <string>
#include <vector>

#include "libevents/perf_data/perf_header.h"

namespace opaline {

// A record, and a share in the buffer that it lies in.
struct StoredRecord {
  std::shared_ptr<const std::string> buffer;
  std::string_view bytes;
  int64_t time = 0;
  uint32_t event = 0;
};

// Puts the kernel's records from a perf.data file in the order of time, which perf did not, and joins
// deferred call chains to their samples.
class PerfRecordOrder {
 public:
  // `header` must outlive this.
  explicit PerfRecordOrder(const PerfHeader& header) : header_(header) {}

  // Returns false for a sample that is malformed, or of no known event.
  bool add(StoredRecord record, RecordSink& sink);
  // perf has read each of its rings once more. No record is still to come that is older than the newest
  // one of the round before.
  void end_round(RecordSink& sink);
  void finish(RecordSink& sink);

 private:
  void decode(const StoredRecord& stored, Record& record);
  void deliver_until(int64_t time, RecordSink& sink);
  void deliver(const StoredRecord& stored, RecordSink& sink);
  void release_deferred(uint32_t tid, const DeferredChainRecord& deferred, RecordSink& sink);

  const PerfHeader& header_;
  std::vector<RecordDecoder> decoders_;
  std::vector<StoredRecord> queue_;
  size_t queued_bytes_ = 0;
  int64_t latest_ = 0;
  int64_t latest_of_last_round_ = 0;
  bool has_loss_records_ = false;
  HashMap<uint32_t, std::vector<StoredRecord>> deferred_;  // by thread
};

}  // namespace opaline
