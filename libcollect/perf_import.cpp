#include "libcollect/perf_import.h"

#include <sys/stat.h>

#include "libcollect/kernel/recorded_kernel.h"
#include "libcollect/pipeline.h"
#include "libcollect/processes/past_processes.h"
#include "libcollect/slice_writer.h"
#include "libevents/kernel/machine.h"
#include "libevents/perf_data/perf_file.h"
#include "libutil/clock.h"

namespace opaline {
namespace {

constexpr size_t kMemory = 256 << 20;
constexpr int64_t kSliceLength = kSecond;
constexpr uint64_t kRecordsInRound = 256;
// Slices are named in batches of about this many nodes and images, to share passes over symbol tables.
constexpr size_t kBatchEntries = 6000;

// Cuts the records of a past recording into slices. The writer saves one batch while the next is read.
// It is set up at the first record, since only then is the source sure to have described itself.
class Importer : public RecordSink {
 public:
  Importer(const PerfImport& import, const RecordSource& source, db::Storage& storage)
      : import_(import), source_(source), storage_(storage) {}

  void accept(const Record& record) override {
    if (!pipeline_) begin();
    if (record.event >= event_count_)
      throw Error("cannot import " + import_.name, "an event is described only after the first records");
    if (!slice_begin_ && record.time != kNoTime) slice_begin_ = record.time;
    ++records_;
    const bool is_slice_over = slice_begin_ && record.time - *slice_begin_ >= kSliceLength;
    if (is_slice_over || records_ % kRecordsInRound == 0) {
      pipeline_->end_round();
      if (is_slice_over || pipeline_->wants_flush()) end_slice(Runs::kGoOn);
    }
    latest_time_ = std::max(latest_time_, record.time);
    pipeline_->accept(record);
  }

  uint64_t finish() {
    if (!pipeline_) return 0;
    end_slice(Runs::kEnd);
    writer_->wait_until_saved();
    uint64_t samples = 0;
    for (const EventOutcome& event : writer_->outcome().events) samples += event.samples_saved;
    return samples;
  }

 private:
  enum class Runs : uint8_t { kGoOn, kEnd };

  void begin() {
    struct stat status {};
    fstat(import_.fd, &status);
    age_ = S_ISREG(status.st_mode) ? wall_now() - to_nanoseconds(status.st_mtim) : 0;
    // A killed perf has not said which machine it ran on. Inodes and build-ids then decide alone.
    const db::Machine here = describe_machine();
    SourceDescription source = source_.describe();
    db::Machine& machine = source.machine;
    const bool is_this_boot = machine.host == here.host && machine.kernel_release == here.kernel_release &&
                              age_ < time_since_boot();
    if (machine.architecture.empty()) machine.architecture = here.architecture;

    event_count_ = source.events.size();
    std::vector<db::Run> runs;
    runs.reserve(event_count_);
    for (const SourceEvent& event : source.events)
      runs.push_back({0, event.description, machine, "imported from " + import_.name, event.stacks});
    const MemoryShares memory(kMemory);
    kernel_.emplace(is_this_boot);
    lookup_.emplace(PastProcesses::Recording{monotonic_now() - age_, is_this_boot});
    writer_.emplace(
        storage_, std::move(runs), *kernel_,
        SliceWriter::Settings{.mode = SliceWriter::Mode::kImporting, .table_memory = memory.segment_tables});
    writer_->start();
    pipeline_.emplace(PipelineOptions{.source = std::move(source),
                                      .places = import_.places,
                                      .memory = memory,
                                      .counting = {.separate_cpus = import_.separate_cpus}},
                      *lookup_, *kernel_);
  }

  void end_slice(Runs runs) {
    const bool is_last = runs == Runs::kEnd;
    db::TimeSpan time{.begin = slice_begin_.value_or(0), .end = latest_time_};
    slice_begin_.reset();
    // The file has only times since boot, and was last written at about the end.
    if (is_last) time.wall_end = std::clamp<int64_t>(wall_now() - age_, 0, db::kLatestTime);
    for (PendingSlice& pending : pipeline_->take_slices(time)) {
      pending.slice.ends_run = is_last;
      batch_entries_ += pending.slice.tables.nodes.size() + pending.images.size() + 1;
      batch_.push_back(std::move(pending));
    }
    if (!is_last && batch_entries_ <= kBatchEntries) return;
    writer_->wait_until_saved();
    writer_->submit(std::exchange(batch_, {}));
    batch_entries_ = 0;
  }

  const PerfImport& import_;
  const RecordSource& source_;
  db::Storage& storage_;
  std::optional<RecordedKernel> kernel_;
  std::optional<PastProcesses> lookup_;
  std::optional<Pipeline> pipeline_;
  std::optional<SliceWriter> writer_;
  size_t event_count_ = 0;
  std::optional<int64_t> slice_begin_;  // the time of the slice's first record that has one
  int64_t latest_time_ = 0;
  int64_t age_ = 0;  // of the file
  uint64_t records_ = 0;
  std::vector<PendingSlice> batch_;
  size_t batch_entries_ = 0;
};

}  // namespace

uint64_t import_perf_data(const PerfImport& import, db::Storage& storage) {
  PerfFile file(import.fd, import.name, import.notify);
  Importer importer(import, file, storage);
  while (!file.has_ended()) {
    file.drain(importer);
    import.progress(file.bytes_read());
  }
  file.finish(importer);
  return importer.finish();
}

}  // namespace opaline
