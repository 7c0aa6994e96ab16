#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "libcollect/kernel/kernel_code.h"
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

// Where a command that failed at once is kept, so that it displaces no real profile.
inline constexpr const char* kFailedProfile = "failed";

struct RecordingOutcome {
  enum class Place : uint8_t {
    kCurrent,
    kFailed,   // `kFailedProfile`
    kNowhere,  // it had no samples, and `current` is still the earlier profile
  };

  Place place = Place::kCurrent;
  std::vector<EventOutcome> events;
  std::vector<std::string> notes;
  uint64_t bytes = 0;
  bool is_saved = true;     // all of it, with a clean end
  int64_t stalled_for = 0;  // how long storage has kept the writer waiting, or has failed; 0 if all is well
  std::string failure;      // why, unless it just does not answer
};

// Names and stores slices on a thread of its own, since symbol tables take milliseconds and a hard NFS
// mount can take for ever. While storage fails it tries again every second; meanwhile the draining thread
// goes on counting into its own slices. The public calls are for the draining thread.
class SliceWriter {
 public:
  // Creates the databases, or throws Error. `store` and `kernel` must outlive the writer.
  SliceWriter(db::SessionStore& store, std::vector<db::Run> runs, KernelCode& kernel, size_t table_memory,
              Notify notify);
  SliceWriter(const SliceWriter&) = delete;
  SliceWriter& operator=(const SliceWriter&) = delete;
  ~SliceWriter();

  // Starts the thread. The session is published at once or, if that would displace a profile, when it has
  // samples and has lasted a second or ended.
  void start();
  // Call before the last slices are submitted, if the recorded command has ended with an error.
  void note_failed_command();
  // A slice for each event, or none. After slices that end their runs, the next ones begin new runs.
  // `then` runs on the writer's thread once they are saved, and must not throw.
  void submit(std::vector<PendingSlice> slices, std::function<void()> then = {});
  // For slices that are about to be deleted anyway: what storage refuses is dropped, until a `then` runs.
  void give_up_unsaved();
  // After this, what storage refuses gets only a few more tries.
  void end();
  // Returns whether all that was submitted has been written or given up.
  bool wait_until_idle(int64_t timeout_ns);
  [[nodiscard]] RecordingOutcome outcome();
  [[nodiscard]] int64_t stalled_for();

 private:
  struct Job {
    std::vector<PendingSlice> slices;
    std::function<void()> then;
  };

  void run();
  void open_databases();
  void choose_place(const std::vector<PendingSlice>& slices);
  void save(const db::Slice& slice, size_t event);
  bool attempt(const std::function<void()>& operation);
  bool wait_to_retry();
  [[nodiscard]] Error explain(const std::exception& failure) const;

  db::SessionStore& store_;
  std::vector<db::Run> runs_;
  KernelCode& kernel_;
  size_t table_memory_;
  Notify notify_;
  std::vector<std::unique_ptr<db::DatabaseWriter>> databases_;
  uint64_t bytes_of_ended_runs_ = 0;
  Compressor compressor_;
  int tries_after_end_ = 0;
  std::optional<int64_t> first_slice_begin_;
  bool has_samples_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> queue_;     // the first stays while it is written
  RecordingOutcome outcome_;  // only the writer's thread changes it
  int64_t waiting_since_ = 0;
  bool is_giving_up_ = false;
  bool is_ending_ = false;
  bool has_command_failed_ = false;
  std::thread thread_;
};

}  // namespace opaline
