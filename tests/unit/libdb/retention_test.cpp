#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <atomic>
#include <csignal>
#include <thread>

#include "libutil/clock.h"
#include "tests/unit/libdb/store.h"
#include "tests/unit/samples.h"

namespace opaline::db {
namespace {

constexpr uint64_t kLimit = Store::kUsualLimit;

class Retention : public testing::Test {
 protected:
  [[nodiscard]] uint64_t size() const {
    uint64_t total = 0;
    for (const auto& file : std::filesystem::directory_iterator(directory_.path + "/samples/current"))
      total += file.file_size();
    return total;
  }

  uint64_t samples_in(const Period& period) const {
    Reading reading;
    reading.read(directory_.path, [&](const Extent&) { return TimeSelection{period}; });
    return reading.samples;
  }

  TemporaryDirectory directory_;
  Random random_{11};
  const Slice steady_ = random_slice(random_, 100);
};

TEST_F(Retention, SteadyWorkIsMergedAndStaysExactWithinTheLimit) {
  Store store(directory_.path);
  Meaning expected;
  for (int i = 0; i < 1500; ++i) {
    store.write(steady_, i);
    add_meaning(steady_, expected);
    ASSERT_LE(size(), kLimit);
  }
  Reading reading;
  EXPECT_FALSE(reading.read(directory_.path).complete_from);
  EXPECT_EQ(reading.meaning, expected);
  EXPECT_EQ(reading.counted, 1500);
  EXPECT_THAT(reading.notices, testing::IsEmpty());
  // The newest are as fine as they were, and two periods that meet share nothing.
  const int64_t end = kBoot + 7500 * kSecond;
  EXPECT_EQ(samples_in({end - 20 * kSecond, end - 10 * kSecond}), 2 * steady_.samples());
  EXPECT_EQ(samples_in({.end = kBoot + 1234 * kSecond}) + samples_in({.begin = kBoot + 1234 * kSecond}),
            reading.samples);
}

TEST_F(Retention, SteadyWorkWithLargeTablesIsMergedAndNeverDropped) {
  for (const uint32_t stacks : {400, 1000}) {
    SCOPED_TRACE(stacks);
    const TemporaryDirectory directory;
    const Slice slice = random_slice(random_, stacks);
    Store store(directory.path);
    for (int i = 0; i < 150; ++i) store.write(slice, i);
    Reading reading;
    EXPECT_FALSE(reading.read(directory.path).complete_from);
    EXPECT_EQ(reading.samples, 150 * slice.samples());
  }
}

TEST_F(Retention, OnlyTheOldestGoesAndTheRestIsCompleteFromThen) {
  std::vector<uint64_t> samples;
  for (int restart = 0; restart < 3; ++restart) {
    Store store(directory_.path);
    for (int i = 0; i < 100; ++i) {
      const Slice slice = random_slice(random_, 100);
      store.write(slice, static_cast<int64_t>(samples.size()));
      samples.push_back(slice.samples());
      ASSERT_LE(size(), kLimit);
    }
  }
  Reading reading;
  const int64_t first = (reading.read(directory_.path).complete_from.value() - kBoot) / (5 * kSecond);
  EXPECT_GT(first, 100);
  EXPECT_EQ(reading.samples, std::accumulate(samples.begin() + first, samples.end(), uint64_t{0}));
  for (const RunOutcome& run : reading.reader.runs()) EXPECT_EQ(run.missing_slices, 0);
}

TEST_F(Retention, AReaderDuringMergesSeesEachSampleOnce) {
  Store store(directory_.path);
  std::atomic<uint64_t> written = 0;
  std::thread writer([&] {
    for (; written < 1200; ++written) store.write(steady_, static_cast<int64_t>(written));
  });
  for (uint64_t before = 0, looks = 0; (before = written) < 1200; ++looks) {
    Reading reading;
    reading.read(
        directory_.path,
        looks % 2 == 0 ? DatabaseReader::Select() : [](const Extent&) { return TimeSelection(); });
    EXPECT_THAT(reading.counted, testing::AllOf(testing::Ge(before), testing::Le(written + 1)));
    EXPECT_EQ(reading.samples, reading.counted * steady_.samples());
    EXPECT_THAT(reading.notices, testing::IsEmpty());
  }
  writer.join();
}

TEST_F(Retention, KillsInMidMergeLoseNothingAndInflateNothing) {
  const SharedMapping shared(open("/dev/zero", O_RDWR), 0, page_size(), PROT_READ | PROT_WRITE);
  auto& flushed = *new (shared.bytes().data()) std::atomic<uint64_t>;
  const auto count_merged = [&] {
    return std::ranges::count_if(names_in(directory_.path + "/samples/current"), [](const std::string& name) {
      return name.find(".m") != std::string::npos;
    });
  };
  for (int kills = 0; kills < 8; ++kills) {
    const pid_t child = fork();
    if (child == 0) {
      for (Store store(directory_.path);; ++flushed) store.write(steady_, static_cast<int64_t>(flushed));
    }
    // Soon after a merge has begun or ended.
    for (const uint64_t start = flushed; flushed < start + 20;) usleep(100);
    for (const auto before = count_merged(); count_merged() == before;) usleep(20);
    usleep(static_cast<useconds_t>(random_() % 1500));
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    Reading reading;
    ASSERT_FALSE(reading.read(directory_.path).complete_from);
    ASSERT_THAT(reading.counted, testing::AnyOf(flushed.load(), flushed + 1));
    ASSERT_EQ(reading.samples, reading.counted * steady_.samples());
    flushed = reading.counted;
  }
}

TEST_F(Retention, SourcesThatOutliveTheirMergeCountOnceAndAreRemoved) {
  const std::string current = directory_.path + "/samples/current";
  const std::string early = directory_.path + "/early";
  Store store(directory_.path);
  for (int i = 0; i < 900; ++i) {
    store.write(steady_, i);
    if (i == 30) std::filesystem::copy(current, early);
    if (i != 600) continue;
    std::filesystem::copy(
        early, current,
        std::filesystem::copy_options::recursive | std::filesystem::copy_options::skip_existing);
    EXPECT_EQ(samples_in({}), 601 * steady_.samples());
  }
  EXPECT_EQ(samples_in({}), 900 * steady_.samples());
  EXPECT_LE(size(), kLimit);
}

TEST_F(Retention, AClockThatIsSetLaterGivesEarlierSamplesTheirTrueTimes) {
  Store(directory_.path).write(steady_, 0, 0);
  {
    Store store(directory_.path);
    store.write(steady_, 1, 0);
    store.write(steady_, 2, kBoot + kDay);
    store.write(steady_, 3);
    store.write(steady_, 4, 0);
  }
  for (int64_t i = 0; i < 5; ++i)
    EXPECT_EQ(samples_in({kBoot + i * 5 * kSecond, kBoot + (i + 1) * 5 * kSecond}), steady_.samples()) << i;
  Store(directory_.path, "another").write(steady_, 0, 0);
  Reading reading;
  EXPECT_EQ(reading.read(directory_.path).samples_without_clock, steady_.samples());
  EXPECT_EQ(reading.samples, 6 * steady_.samples());
}

}  // namespace
}  // namespace opaline::db
