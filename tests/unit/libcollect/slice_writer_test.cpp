#include "libcollect/slice_writer.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <future>

#include "libcollect/kernel/recorded_kernel.h"
#include "libutil/clock.h"
#include "tests/unit/samples.h"

namespace opaline {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Mode = SliceWriter::Mode;

// Hands all that is appended to a function.
class FunctionStorage : public db::Storage {
 public:
  using Append = std::function<void(const std::string& file, std::string_view bytes)>;

  explicit FunctionStorage(Append append) : append_(std::move(append)) {}

  std::unique_ptr<db::Appender> create(const std::string& name, std::string_view start) override {
    append_(name, start);
    return std::make_unique<File>(*this, name);
  }
  void discard(const std::string& /*name*/) override {}

  int syncs = 0;

 private:
  class File : public db::Appender {
   public:
    File(FunctionStorage& storage, std::string name) : storage_(storage), name_(std::move(name)) {}
    void append(std::string_view bytes) override { storage_.append_(name_, bytes); }
    void sync() override { ++storage_.syncs; }

   private:
    FunctionStorage& storage_;
    std::string name_;
  };

  Append append_;
};

class Writing : public testing::Test {
 protected:
  void start(Mode mode, db::Storage& storage, const std::vector<std::string>& events = {"first"}) {
    std::vector<db::Run> runs;
    for (const std::string& name : events) {
      runs.push_back(sample_run());
      runs.back().event.name = name;
    }
    const auto notify = [this](const std::string& notice) {
      notices_.push_back(notice);
      if (notices_.size() == 1) first_notice_.set_value();
    };
    writer_.emplace(storage, runs, kernel_, SliceWriter::Settings{mode, 1 << 20, "memory", notify});
    writer_->start();
  }

  // Adds the slice's samples to `meaning`.
  PendingSlice make_slice(Meaning& meaning) {
    PendingSlice pending{random_slice(random_), {}};
    for (const db::Image& image : pending.slice.tables.images)
      pending.images.push_back(std::make_shared<CodeImage>(image));
    add_meaning(pending.slice, meaning);
    return pending;
  }
  void submit(int jobs) {
    for (int i = 0; i < jobs; ++i) writer_->submit({make_slice(submitted_)});
  }
  void submit_last() {
    PendingSlice last = make_slice(submitted_);
    last.slice.ends_run = true;
    writer_->submit({std::move(last)});
  }
  WritingOutcome finish() {
    writer_->end();
    EXPECT_TRUE(writer_->wait_until_idle(kMinute));
    WritingOutcome outcome = writer_->outcome();
    writer_.reset();
    return outcome;
  }

  Meaning stored(const std::string& event = "first") {
    Reading reading;
    for (const auto& [name, bytes] : files_) {
      if (name.starts_with(event)) reading.reader.read_segment(name, bytes);
    }
    return reading.meaning;
  }

  std::map<std::string, std::string> files_;
  std::atomic<int> failures_left_ = 0;
  std::mutex stall_;  // storage does not answer while this is held
  FunctionStorage memory_{[this](const std::string& file, std::string_view bytes) {
    const std::lock_guard lock(stall_);
    const bool fails = failures_left_ > 0;
    files_[file] += fails ? bytes.substr(0, bytes.size() / 2) : bytes;
    if (!fails) return;
    --failures_left_;
    throw Error("cannot write", "the disk is full");
  }};
  Random random_{15};
  Meaning submitted_;
  std::vector<std::string> notices_;
  std::promise<void> first_notice_;
  RecordedKernel kernel_{false};
  std::optional<SliceWriter> writer_;
};

TEST_F(Writing, AStallKeepsNobodyWaitingAndLosesNothing) {
  start(Mode::kRecording, memory_);
  std::unique_lock stalled(stall_);
  submit(5);
  EXPECT_FALSE(writer_->wait_until_idle(5 * kMillisecond));
  EXPECT_EQ(writer_->outcome().events.at(0).samples_saved, 0);
  stalled.unlock();
  submit_last();
  EXPECT_TRUE(finish().is_saved);
  EXPECT_EQ(stored(), submitted_);
  EXPECT_EQ(memory_.syncs, 6);
}

TEST_F(Writing, AfterAFailureEachSampleIsSavedOnce) {
  start(Mode::kRecording, memory_);
  submit(2);
  ASSERT_TRUE(writer_->wait_until_idle(kMinute));
  failures_left_ = 2;
  submit(2);
  submit_last();
  const WritingOutcome outcome = finish();
  EXPECT_TRUE(outcome.is_saved);
  EXPECT_EQ(outcome.events.at(0).samples_saved, outcome.events.at(0).samples);
  EXPECT_EQ(stored(), submitted_);
  EXPECT_THAT(notices_,
              ElementsAre(HasSubstr("cannot save samples in memory: cannot write: the disk is full"),
                          HasSubstr("saving has resumed")));
}

TEST_F(Writing, StorageThatStaysBrokenIsGivenUpAtTheEnd) {
  start(Mode::kRecording, memory_);
  submit(2);
  ASSERT_TRUE(writer_->wait_until_idle(kMinute));
  const Meaning before = submitted_;
  const uint64_t saved = writer_->outcome().events.at(0).samples;
  failures_left_ = 1000;
  submit(2);
  submit_last();
  const WritingOutcome outcome = finish();
  EXPECT_FALSE(outcome.is_saved);
  EXPECT_THAT(outcome.failure, HasSubstr("the disk is full"));
  EXPECT_EQ(outcome.events.at(0).samples_saved, saved);
  EXPECT_GT(outcome.events.at(0).samples, saved);
  EXPECT_EQ(stored(), before);
}

TEST_F(Writing, GivingUpLetsAResetThroughToFullStorage) {
  start(Mode::kRecording, memory_);
  failures_left_ = 1000;
  submit(3);
  first_notice_.get_future().wait();
  writer_->give_up_unsaved();
  writer_->submit({}, [&] { failures_left_ = 0; });
  submitted_.clear();
  submit_last();
  ASSERT_TRUE(writer_->wait_until_idle(kMinute));
  EXPECT_TRUE(finish().is_saved);
  EXPECT_EQ(stored(), submitted_);
}

TEST_F(Writing, AnImportsBatchGoesToEachEventWithOneSyncForASegment) {
  start(Mode::kImporting, memory_, {"first", "second"});
  Meaning second;
  std::vector<PendingSlice> batch;
  for (int turn = 0; turn < 4; ++turn) {
    for (Meaning* const meaning : {&submitted_, &second}) {
      batch.push_back(make_slice(*meaning));
      batch.back().slice.ends_run = turn == 3;
    }
  }
  writer_->submit(std::move(batch));
  writer_->wait_until_saved();
  EXPECT_EQ(stored("first"), submitted_);
  EXPECT_EQ(stored("second"), second);
  EXPECT_EQ(memory_.syncs, 2);
}

TEST_F(Writing, AnImportStopsAtTheFirstFailure) {
  start(Mode::kImporting, memory_);
  failures_left_ = 1;
  submit(2);
  submit_last();
  EXPECT_THAT([&] { writer_->wait_until_saved(); },
              ThrowsMessage<Error>(testing::StrEq("cannot write: the disk is full")));
  EXPECT_FALSE(finish().is_saved);
  EXPECT_EQ(files_.size(), 1);
  EXPECT_EQ(stored(), Meaning());
}

TEST_F(Writing, APipeThatIsReadLateCarriesTheWholeRun) {
  auto [from_writer, to_reader] = make_pipe();
  const int capacity = fcntl(to_reader.get(), F_SETPIPE_SZ, page_size());
  ASSERT_GT(capacity, 0);
  FunctionStorage pipe([fd = to_reader.get()](const std::string& /*file*/, std::string_view bytes) {
    if (!write_all(fd, bytes)) throw file_error("cannot write to the pipe", errno);
  });
  start(Mode::kRecording, pipe);
  submit(capacity / 100);  // each slice takes some hundred bytes
  submit_last();
  EXPECT_FALSE(writer_->wait_until_idle(5 * kMillisecond));

  auto reading = std::async(std::launch::async, [&, fd = from_writer.get()] {
    std::string buffer(1000, '\0');
    for (;;) {
      const ssize_t size = read(fd, buffer.data(), buffer.size());
      if (size <= 0) return;
      files_["first"].append(buffer, 0, static_cast<size_t>(size));
    }
  });
  const WritingOutcome outcome = finish();
  to_reader = UniqueFd();
  reading.get();
  EXPECT_EQ(files_["first"].size(), outcome.bytes);
  EXPECT_EQ(stored(), submitted_);
}

}  // namespace
}  // namespace opaline
