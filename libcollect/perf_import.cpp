#include "libcollect/perf_import.h"

#include <sys/stat.h>
#include <future>

#include "libcollect/kernel/recorded_kernel.h"
#include "libcollect/namer.h"
#include "libcollect/pipeline.h"
#include "libcollect/processes/past_processes.h"
#include "libdb/session.h"
#include "libdb/writer.h"
#include "libevents/kernel/machine.h"
#include "libevents/perf_data/perf_file.h"
#include "libutil/clock.h"

namespace opaline {
namespace {

constexpr size_t kMemory = 256 << 20;
constexpr size_t kBatchEntries = 6000;

// Starts at the first record, since in a pipe the header comes as records too.
class Importer : public RecordSink {
 public:
  Importer(const PerfImport& import, const RecordSource& source, db::Storage& storage)
      : import_(import), source_(source), storage_(storage) {}

  void accept(const Record& record) override {
    if (!pipeline_) begin();
    if (record.event >= databases_.size())
      throw Error("cannot import " + import_.name, "an event is described only after the first records");
    if (time_.begin == 0) time_.begin = record.time;
    if (record.time - time_.begin >= kSecond || ++records_ % 256 == 0) {
      pipeline_->end_round();
      if (record.time - time_.begin >= kSecond || pipeline_->wants_flush()) flush(false);
    }
    time_.end = std::max(time_.end, record.time);
    pipeline_->accept(record);
  }

  uint64_t finish() {
    if (pipeline_) flush(true);
    uint64_t samples = 0;
    for (const auto& database : databases_) samples += database->samples_written();
    return samples;
  }

 private:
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

    PipelineOptions options{.source = source,
                            .places = import_.places,
                            .memory = MemoryShares(kMemory),
                            .counting = {.separate_cpus = import_.separate_cpus}};
    for (const SourceEvent& event : source.events) {
      const db::Run run{db::random_id(), event.description, machine, "imported from " + import_.name,
                        event.stacks};
      databases_.push_back(
          std::make_unique<db::DatabaseWriter>(storage_, run, options.memory.segment_tables));
    }
    kernel_.emplace(is_this_boot);
    lookup_.emplace(PastProcesses::Recording{monotonic_now() - age_, is_this_boot});
    pipeline_.emplace(std::move(options), *lookup_, *kernel_);
  }

  void flush(bool is_last) {
    // The file has only times since boot, and was last written at about the end.
    if (is_last) time_.wall_end = std::clamp<int64_t>(wall_now() - age_, 0, db::kLatestTime);
    time_.begin = std::max<int64_t>(time_.begin, 0);
    for (PendingSlice& pending : pipeline_->take_slices(time_)) {
      pending.slice.ends_run = is_last;
      batch_entries_ += pending.slice.tables.nodes.size() + pending.images.size() + 1;
      batch_.push_back(std::move(pending));
    }
    time_.begin = 0;
    if (is_last || batch_entries_ > kBatchEntries) save_batch();
    if (is_last) saving_.get();
  }

  void save_batch() {
    if (saving_.valid()) saving_.get();
    batch_entries_ = 0;
    saving_ = std::async([this, slices = std::exchange(batch_, {})]() mutable {
      add_names(slices, *kernel_);
      for (size_t i = 0; i < slices.size(); ++i)
        databases_[i % databases_.size()]->write(slices[i].slice, compressor_,
                                                 db::DatabaseWriter::Sync::kEachSegment);
    });
  }

  const PerfImport& import_;
  const RecordSource& source_;
  db::Storage& storage_;
  std::optional<RecordedKernel> kernel_;
  std::optional<PastProcesses> lookup_;
  std::optional<Pipeline> pipeline_;
  std::vector<std::unique_ptr<db::DatabaseWriter>> databases_;
  Compressor compressor_;
  db::TimeSpan time_;
  int64_t age_ = 0;
  uint64_t records_ = 0;
  std::vector<PendingSlice> batch_;
  size_t batch_entries_ = 0;
  std::future<void> saving_;  // names and stores one batch while the next is read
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
