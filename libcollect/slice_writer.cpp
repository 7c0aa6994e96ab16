#include "libcollect/slice_writer.h"

#include <algorithm>
#include <chrono>

#include "libcollect/namer.h"
#include "libutil/clock.h"
#include "libutil/text.h"

namespace opaline {

SliceWriter::SliceWriter(db::SessionStore& store, std::vector<db::Run> runs, KernelCode& kernel,
                         size_t table_memory, Notify notify)
    : store_(store),
      runs_(std::move(runs)),
      kernel_(kernel),
      table_memory_(table_memory),
      notify_(std::move(notify)) {
  for (const db::Run& run : runs_) outcome_.events.push_back({run.event});
  try {
    open_databases();
  } catch (const Error& error) {
    throw explain(error);
  }
}

SliceWriter::~SliceWriter() {
  end();
  if (thread_.joinable()) thread_.join();
}

void SliceWriter::open_databases() {
  if (databases_.empty()) {
    const uint64_t serial = store_.next_serial();
    for (db::Run& run : runs_) run.serial = serial;
  }
  while (databases_.size() < runs_.size()) {
    db::Run& run = runs_[databases_.size()];
    run.id = db::random_id();
    databases_.push_back(std::make_unique<db::DatabaseWriter>(store_, run, table_memory_ / runs_.size()));
  }
}

Error SliceWriter::explain(const std::exception& failure) const {
  return {"cannot save samples in " + store_.directory(), failure.what()};
}

void SliceWriter::start() {
  if (store_.would_displace()) {
    outcome_.place = RecordingOutcome::Place::kNowhere;
  } else {
    queue_.push_back({{}, [this] { attempt([this] { store_.publish(); }); }});
  }
  thread_ = std::thread(&SliceWriter::run, this);
}

void SliceWriter::note_failed_command() {
  const std::lock_guard lock(mutex_);
  has_command_failed_ = true;
}

void SliceWriter::choose_place(const std::vector<PendingSlice>& slices) {
  if (outcome_.place != RecordingOutcome::Place::kNowhere || slices.empty()) return;
  const db::Slice& first = slices.front().slice;
  if (!first_slice_begin_) first_slice_begin_ = first.time.begin;
  for (const PendingSlice& one : slices) has_samples_ |= one.slice.samples() != 0;
  const int64_t duration = first.time.end - *first_slice_begin_;
  const bool may_yet_fail_at_once = !first.ends_run && duration < kSecond;
  if (!has_samples_ || may_yet_fail_at_once) return;
  std::unique_lock lock(mutex_);
  const bool has_failed = has_command_failed_ && first.ends_run;
  lock.unlock();
  // A program such as grep or diff also ends with an error when all is well, but then takes its usual time.
  const bool is_mistake = has_failed && duration < store_.current_duration() / 2;
  if (is_mistake) store_.divert_to(kFailedProfile);
  lock.lock();
  outcome_.place = is_mistake ? RecordingOutcome::Place::kFailed : RecordingOutcome::Place::kCurrent;
}

void SliceWriter::submit(std::vector<PendingSlice> slices, std::function<void()> then) {
  const std::lock_guard lock(mutex_);
  queue_.push_back({std::move(slices), std::move(then)});
  changed_.notify_all();
}

void SliceWriter::give_up_unsaved() {
  const std::lock_guard lock(mutex_);
  is_giving_up_ = true;
  changed_.notify_all();
}

void SliceWriter::end() {
  const std::lock_guard lock(mutex_);
  is_ending_ = true;
  changed_.notify_all();
}

bool SliceWriter::wait_until_idle(int64_t timeout_ns) {
  std::unique_lock lock(mutex_);
  return queue_.empty() || (timeout_ns != 0 && changed_.wait_for(lock, std::chrono::nanoseconds(timeout_ns),
                                                                 [&] { return queue_.empty(); }));
}

int64_t SliceWriter::stalled_for() {
  const std::lock_guard lock(mutex_);
  const int64_t time = waiting_since_ == 0 ? 0 : monotonic_now() - waiting_since_;
  return time > 3 * kSecond || !outcome_.failure.empty() ? time : 0;
}

RecordingOutcome SliceWriter::outcome() {
  const int64_t stall = stalled_for();
  const std::lock_guard lock(mutex_);
  RecordingOutcome outcome = outcome_;
  outcome.stalled_for = stall;
  return outcome;
}

void SliceWriter::run() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return !queue_.empty() || is_ending_; });
    if (queue_.empty()) return;
    Job job = std::move(queue_.front());
    lock.unlock();
    add_names(job.slices, kernel_);
    choose_place(job.slices);
    for (size_t i = 0; i < job.slices.size(); ++i) save(job.slices[i].slice, i);
    if (!job.slices.empty() && job.slices.front().slice.ends_run) {
      databases_.clear();
      bytes_of_ended_runs_ = outcome_.bytes;
    }
    job.slices.clear();
    if (job.then) job.then();
    lock.lock();
    if (job.then && queue_.size() == 1) is_giving_up_ = false;
    queue_.pop_front();
    changed_.notify_all();
  }
}

void SliceWriter::save(const db::Slice& slice, size_t event) {
  constexpr size_t kMostNotes = 64;
  std::unique_lock lock(mutex_);
  outcome_.events[event].samples += slice.samples();
  outcome_.events[event].statistics += slice.statistics;
  for (const std::string& note : slice.notes) {
    if (outcome_.notes.size() < kMostNotes && std::ranges::count(outcome_.notes, note) == 0)
      outcome_.notes.push_back(note);
  }
  lock.unlock();
  const auto write = [&] {
    if (outcome_.place != RecordingOutcome::Place::kNowhere) store_.publish();
    open_databases();
    databases_[event]->write(slice, compressor_);
  };
  // Once a slice is given up at the end, a later one would make the run look whole.
  if (!outcome_.is_saved) return;
  while (!attempt(write)) {
    if (!wait_to_retry()) return;
  }
  lock.lock();
  outcome_.events[event].samples_saved += slice.samples();
  outcome_.bytes = bytes_of_ended_runs_;
  for (const auto& database : databases_) outcome_.bytes += database->bytes_written();
}

bool SliceWriter::attempt(const std::function<void()>& operation) {
  std::unique_lock lock(mutex_);
  if (waiting_since_ == 0) waiting_since_ = monotonic_now();
  lock.unlock();
  std::string failure;
  try {
    operation();
  } catch (const std::exception& error) {
    failure = explain(error).what();
  }
  if (failure.empty() != outcome_.failure.empty())
    notify_(failure.empty() ? "saving has resumed, with the samples that were kept meanwhile"
                            : failure + ". Sampling goes on in memory");
  lock.lock();
  if (failure.empty()) waiting_since_ = 0;
  outcome_.failure = failure;
  return failure.empty();
}

bool SliceWriter::wait_to_retry() {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::seconds(1), [&] { return is_ending_ || is_giving_up_; });
  outcome_.is_saved = !is_ending_ || ++tries_after_end_ <= 2;
  return outcome_.is_saved && !is_giving_up_;
}

}  // namespace opaline
