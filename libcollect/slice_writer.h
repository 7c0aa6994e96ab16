#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "libcollect/kernel/kernel_code.h"
#include "libdb/writer.h"
#include "libutil/error.h"
#include "libutil/program.h"

namespace opaline {

struct EventOutcome {
  db::Event event;
  uint64_t samples = 0;
  uint64_t samples_saved = 0;
  db::Statistics statistics{};
};

struct WritingOutcome {
  std::vector<EventOutcome> events;
  std::vector<std::string> notes;
  uint64_t bytes = 0;
  bool is_saved = true;     // all of it, with a clean end
  int64_t stalled_for = 0;  // how long storage has kept the writer waiting, or has failed
  std::string failure;      // why it fails; empty if it works, or just does not answer
};

// For storage that keeps several recordings, and so must number a new one and give it a place among them.
// Once the writer has started, it is called on the writer's thread.
class Publisher {
 public:
  virtual ~Publisher() = default;

  // For the runs that begin next.
  virtual uint64_t next_serial() = 0;
  // Sees each job's slices once, before they are written.
  virtual void consider(std::span<const PendingSlice> slices) = 0;
  // Comes at the start, and before each attempt to write. After an Error it is called again.
  virtual void publish_if_due() = 0;
};

// Names and stores slices on a thread of its own, since symbol tables take milliseconds and a hard NFS
// mount can take for ever. Meanwhile the draining thread goes on counting into its own slices. The public
// calls are for the draining thread.
class SliceWriter {
 public:
  enum class Mode : uint8_t {
    // The samples cannot be had again: it syncs each slice, and while storage fails it tries every second.
    kRecording,
    // The source can be read again: it syncs each segment, and writes nothing after the first failure.
    kImporting,
  };

  struct Settings {
    Mode mode = Mode::kRecording;
    size_t table_memory = 0;  // for the tables of each event's segment
    // For a recording's messages, of which `notify` gets those that cannot wait for the outcome.
    std::string storage_name{};
    Notify notify{};
    Publisher* publisher = nullptr;  // must outlive the writer, if there is one
  };

  // Creates a database for each run, or throws Error. `storage` and `kernel` must outlive the writer.
  SliceWriter(db::Storage& storage, std::vector<db::Run> runs, KernelCode& kernel, Settings settings);
  SliceWriter(const SliceWriter&) = delete;
  SliceWriter& operator=(const SliceWriter&) = delete;
  ~SliceWriter();

  // Starts the thread.
  void start();
  // `slices` has one for each event in turn, any number of times over; they are named together. Only the last
  // turn may end the runs, and the next job then begins new ones.
  // `then` runs on the writer's thread once they are saved, and must not throw.
  void submit(std::vector<PendingSlice> slices, std::function<void()> then = {});
  // For slices that are about to be deleted anyway: what storage refuses is dropped, until a `then` runs.
  void give_up_unsaved();
  // After this, what storage refuses gets only a few more tries.
  void end();
  // Returns whether all that was submitted has been written or given up.
  bool wait_until_idle(int64_t timeout_ns);
  // When importing: waits for all that was submitted, and throws what stopped the writer, if anything did.
  void wait_until_saved();
  [[nodiscard]] WritingOutcome outcome();
  // 0 unless storage has failed, or has not answered for some seconds.
  [[nodiscard]] int64_t stalled_for();

 private:
  struct Job {
    std::vector<PendingSlice> slices;
    std::function<void()> then;
  };

  void run();
  void open_databases();
  void name_and_save(std::vector<PendingSlice> slices);
  void add_to_outcome(const db::Slice& slice, size_t event);
  void write(const db::Slice& slice, size_t event);
  // Returns false if the slice is given up.
  bool keep_trying_to_write(const db::Slice& slice, size_t event);
  bool attempt(const std::function<void()>& operation);
  bool wait_to_retry();
  [[nodiscard]] Error explain(const std::exception& failure) const;

  db::Storage& storage_;
  std::vector<db::Run> runs_;
  KernelCode& kernel_;
  Settings settings_;
  std::vector<std::unique_ptr<db::DatabaseWriter>> databases_;
  uint64_t bytes_of_ended_runs_ = 0;
  size_t code_budget_ = 0;  // see `add_names`
  Compressor compressor_;
  int tries_after_end_ = 0;
  std::exception_ptr import_failure_;  // the draining thread reads it only while the queue is empty

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> queue_;   // the first stays while it is written
  WritingOutcome outcome_;  // only the writer's thread changes it
  std::optional<int64_t> waiting_since_;
  bool is_giving_up_ = false;
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace opaline
