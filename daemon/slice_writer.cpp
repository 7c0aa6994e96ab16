#include "daemon/slice_writer.h"

#include <algorithm>
#include <chrono>

#include "daemon/namer.h"
#include "libutil/clock.h"
#include "libutil/text.h"

namespace opaline {

SliceWriter::SliceWriter(db::SessionStore& store, const std::vector<db::Run>& runs, KernelCode& kernel,
                         size_t table_memory, Notify notify)
    : store_(store), kernel_(kernel), notify_(std::move(notify)) {
  try {
    for (const db::Run& run : runs) {
      databases_.push_back(std::make_unique<db::DatabaseWriter>(store, run, table_memory / runs.size()));
      outcome_.events.push_back({run.event});
    }
  } catch (const Error& error) {
    throw explain(error);
  }
}

SliceWriter::~SliceWriter() {
  {
    const std::lock_guard lock(mutex_);
    is_ending_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

Error SliceWriter::explain(const std::exception& failure) const {
  return {"cannot save samples in " + store_.directory(), failure.what()};
}

void SliceWriter::start() { thread_ = std::thread(&SliceWriter::run, this); }

bool SliceWriter::is_idle() { return wait_until_idle(0); }

bool SliceWriter::is_stalled() {
  const std::lock_guard lock(mutex_);
  return attempt_began_ != 0 && monotonic_now() - attempt_began_ > 3 * kSecond;
}

void SliceWriter::submit(std::vector<PendingSlice> slices) {
  {
    const std::lock_guard lock(mutex_);
    is_ending_ = slices.front().slice.ends_run;
    queue_.push_back(std::move(slices));
  }
  changed_.notify_all();
}

bool SliceWriter::wait_until_idle(int64_t timeout_ns) {
  std::unique_lock lock(mutex_);
  return queue_.empty() || (timeout_ns != 0 && changed_.wait_for(lock, std::chrono::nanoseconds(timeout_ns),
                                                                 [&] { return queue_.empty(); }));
}

RecordingOutcome SliceWriter::outcome() const {
  RecordingOutcome outcome = outcome_;
  for (size_t i = 0; i < databases_.size(); ++i) {
    outcome.events[i].samples_saved = databases_[i]->samples_written();
    outcome.bytes += databases_[i]->bytes_written();
  }
  return outcome;
}

void SliceWriter::run() {
  attempt([&] { store_.publish(); });
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return !queue_.empty() || is_ending_; });
    if (queue_.empty()) return;
    std::vector<PendingSlice> slices = std::move(queue_.front());
    lock.unlock();
    save(slices);
    slices.clear();
    lock.lock();
    queue_.pop_front();
    changed_.notify_all();
  }
}

void SliceWriter::save(std::vector<PendingSlice>& slices) {
  for (size_t i = 0; i < slices.size(); ++i) {
    const db::Slice& slice = slices[i].slice;
    add_names(slices[i], kernel_);
    outcome_.events[i].samples += slice.samples();
    outcome_.events[i].statistics += slice.statistics;
    for (const std::string& note : slice.notes) {
      if (std::ranges::count(outcome_.notes, note) == 0) outcome_.notes.push_back(note);
    }
    const auto write = [&] {
      store_.publish();
      databases_[i]->write(slice, compressor_);
    };
    // Once a slice is given up, a later one would make the run look whole.
    while (outcome_.is_saved && !attempt(write)) outcome_.is_saved = wait_to_retry();
  }
}

bool SliceWriter::attempt(const std::function<void()>& operation) {
  const auto set_began = [&](int64_t time) {
    const std::lock_guard lock(mutex_);
    attempt_began_ = time;
  };
  set_began(monotonic_now());
  try {
    operation();
    if (std::exchange(is_failing_, false))
      notify_("saving has resumed, with the samples that were kept meanwhile");
  } catch (const std::exception& failure) {
    if (!std::exchange(is_failing_, true))
      notify_(sformat("{}. Sampling goes on in memory", explain(failure).what()));
  }
  set_began(0);
  return !is_failing_;
}

bool SliceWriter::wait_to_retry() {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::seconds(1), [&] { return is_ending_; });
  return !is_ending_ || ++tries_after_end_ <= 2;
}

}  // namespace opaline
