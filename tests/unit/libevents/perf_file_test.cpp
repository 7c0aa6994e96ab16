#include "libevents/perf_data/perf_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <array>

#include "libutil/file.h"
#include "tests/unit/libevents/made_up_records.h"
#include "tests/unit/samples.h"

namespace opaline {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr uint32_t kAttrRecord = 64;
constexpr uint32_t kEndOfRound = 68;

// perf.data in its pipe form, with one event.
class PerfData : public testing::Test {
 protected:
  PerfData() {
    std::string attr;
    append_integer(attr, plain_attr(), std::endian::native);
    bytes_ = words({0x32454c4946524550 /* "PERFILE2" */, 16}) + record_bytes(kAttrRecord, attr);
  }

  // Writes as perf does: it copies each CPU's ring in turn, while the clock goes on and all of them fill.
  RecordLog::Samples record(uint64_t seed, const std::string& end_of_round) {
    Random random(seed);
    RecordLog::Samples samples;
    std::array<std::string, 4> rings;
    for (int round = 0; round < 200; ++round) {
      for (std::string& copied : rings) {
        for (uint64_t left = random() % 30; left > 0; --left) {
          const auto& [time, address] = samples.emplace_back(samples.size() + 1, random());
          rings[random() % rings.size()] += sample_bytes(time, address);
        }
        bytes_ += std::exchange(copied, {});
      }
      bytes_ += end_of_round;
    }
    for (const std::string& ring : rings) bytes_ += ring;
    return samples;
  }

  // Returns how many samples were held back until the end.
  size_t read() {
    const UniqueFd fd(memfd_create("perf.data", MFD_CLOEXEC));
    EXPECT_TRUE(write_all(fd.get(), bytes_));
    lseek(fd.get(), 0, SEEK_SET);
    PerfFile file(fd.get(), "perf.data", [&](const std::string& notice) { notices_.push_back(notice); });
    while (!file.has_ended()) file.drain(log_);
    const size_t before = log_.samples.size();
    file.finish(log_);
    return log_.samples.size() - before;
  }

  std::string bytes_;
  RecordLog log_;
  std::vector<std::string> notices_;
};

TEST_F(PerfData, RoundsAreOrderedWithoutHoldingTheWholeFile) {
  const RecordLog::Samples samples = record(15, record_bytes(kEndOfRound, ""));
  EXPECT_LT(read(), 400);
  EXPECT_EQ(log_.samples, samples);
}

TEST_F(PerfData, AFileWithoutRoundsIsOrderedToo) {
  const RecordLog::Samples samples = record(16, "");
  read();
  EXPECT_EQ(log_.samples, samples);
}

TEST_F(PerfData, RecordsOfOneMomentKeepTheFilesOrder) {
  RecordLog::Samples samples;
  for (uint64_t address = 0; address < 100; ++address) {
    bytes_ += sample_bytes(2 - address % 2, address);
    samples.emplace_back(2 - address % 2, address);
  }
  std::ranges::sort(samples);
  read();
  EXPECT_EQ(log_.samples, samples);
}

TEST_F(PerfData, PerfsOwnTotalOfLossesIsNotCountedAgain) {
  bytes_ += loss_bytes(5, 3) + sample_bytes(6) + loss_bytes(0, 3);
  read();
  EXPECT_THAT(log_.lines, ElementsAre("lost 3", "sample at 6"));
}

TEST_F(PerfData, ALastRecordCutShortCostsNoOther) {
  bytes_ += sample_bytes(2) + sample_bytes(1) + sample_bytes(3).substr(0, 20);
  read();
  EXPECT_THAT(log_.lines, ElementsAre("sample at 1", "sample at 2"));
  EXPECT_THAT(notices_, ElementsAre(HasSubstr("is cut short")));
}

}  // namespace
}  // namespace opaline
