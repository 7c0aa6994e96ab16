#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "daemon/kernel_code.h"
#include "libdb/session.h"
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

struct RecordingOutcome {
  std::vector<EventOutcome> events;
  std::vector<std::string> notes;
  uint64_t bytes = 0;
  bool is_saved = true;  // all of it, with a clean end
};

// Names and stores slices on a thread of its own, since symbol tables take milliseconds and a hard NFS
// mount can take for ever. While storage fails it tries again every second; meanwhile the draining thread
// goes on counting into its own slices. The public calls are for the draining thread.
class SliceWriter {
 public:
  // Creates the databases, or throws Error. `store` and `kernel` must outlive the writer.
  SliceWriter(db::SessionStore& store, const std::vector<db::Run>& runs, KernelCode& kernel,
              size_t table_memory, Notify notify);
  SliceWriter(const SliceWriter&) = delete;
  SliceWriter& operator=(const SliceWriter&) = delete;
  ~SliceWriter();

  // Starts the thread, which first publishes the session.
  void start();
  [[nodiscard]] bool is_idle();
  // Whether a call to storage has not returned for a while.
  [[nodiscard]] bool is_stalled();
  // One slice for each event. A slice that ends the run is the last.
  void submit(std::vector<PendingSlice> slices);
  // Returns whether all that was submitted has been written or given up.
  bool wait_until_idle(int64_t timeout_ns);
  // Once idle.
  [[nodiscard]] RecordingOutcome outcome() const;

 private:
  void run();
  void save(std::vector<PendingSlice>& slices);
  bool attempt(const std::function<void()>& operation);
  // Returns false once the recording has ended, and a few last tries have been made.
  bool wait_to_retry();
  [[nodiscard]] Error explain(const std::exception& failure) const;

  db::SessionStore& store_;
  KernelCode& kernel_;
  Notify notify_;
  std::vector<std::unique_ptr<db::DatabaseWriter>> databases_;
  Compressor compressor_;
  RecordingOutcome outcome_;
  bool is_failing_ = false;
  int tries_after_end_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::vector<PendingSlice>> queue_;  // the first stays while it is written
  int64_t attempt_began_ = 0;
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace opaline
