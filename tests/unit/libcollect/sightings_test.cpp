#include "libcollect/stacks/sightings.h"

#include <gtest/gtest.h>

namespace opaline {
namespace {

using Flicker = Sightings::Flicker;

constexpr int64_t kInterval = 10;

class TwoCallers : public testing::Test {
 protected:
  // Sights the caller at that offset once an interval, with a sample after each if the thread runs. Returns
  // the number of flickers.
  Flicker sight(uint64_t caller, int64_t from, int64_t to) {
    const StackFrame frame{image_.get(), caller};
    Flicker worst = Flicker::kNone;
    for (int64_t time = from; time <= to; time += kInterval) {
      const Flicker flicker = sightings_.add(time, std::make_shared<KeptFrames>(std::span(&frame, 1)));
      worst = std::max(worst, flicker);
      if (is_running_) sightings_.note_sample(time + 1);
    }
    return worst;
  }

  [[nodiscard]] std::optional<uint64_t> caller_at(int64_t time) const {
    const auto answer = sightings_.at(time);
    return answer ? std::optional(answer->callers->frames().front().offset) : std::nullopt;
  }

  ImagePointer image_ = make_marker("code");
  Sightings sightings_{kInterval};
  bool is_running_ = true;
};

TEST_F(TwoCallers, OneSightingHoldsOnlyNearItsTime) {
  sight(1, 1000, 1000);
  EXPECT_EQ(caller_at(919), std::nullopt);
  EXPECT_EQ(caller_at(920), 1);
  EXPECT_EQ(caller_at(1080), 1);
  EXPECT_EQ(caller_at(1081), std::nullopt);
  EXPECT_FALSE(sightings_.at(1000)->is_steady);
}

TEST_F(TwoCallers, CallersThatLastedReachFurther) {
  sight(1, 1000, 2600);
  EXPECT_EQ(caller_at(820), 1);
  EXPECT_EQ(caller_at(819), std::nullopt);
  EXPECT_TRUE(sightings_.at(1000)->is_steady);
}

TEST_F(TwoCallers, LooksAtAThreadThatDoesNotRunMakeNothingSteady) {
  is_running_ = false;
  sight(1, 1000, 2600);
  for (int64_t time = 2001; time < 2010; ++time) sightings_.note_sample(time);
  EXPECT_FALSE(sightings_.at(2005)->is_steady);
}

TEST_F(TwoCallers, NothingIsSaidOfTheTimeOfAChange) {
  sight(1, 0, 200);
  EXPECT_EQ(sight(2, 210, 400), Flicker::kNone);
  for (int64_t time = -10; time < 410; ++time) {
    std::optional<uint64_t> expected;
    if (time >= 0 && time < 200) expected = 1;
    if (time >= 210 && time < 400) expected = 2;
    EXPECT_EQ(caller_at(time), expected) << time;
  }
}

TEST_F(TwoCallers, BriefCallersAreAFlickerAndNoAnswer) {
  sight(1, 0, 200);
  EXPECT_EQ(sight(2, 210, 250), Flicker::kNone);
  EXPECT_EQ(sight(1, 260, 500), Flicker::kCertain);
  EXPECT_EQ(caller_at(225), std::nullopt);
}

TEST_F(TwoCallers, BriefFirstCallersMayHaveLastedLonger) {
  sight(1, 0, 20);
  EXPECT_EQ(sight(2, 30, 500), Flicker::kPossible);
  EXPECT_EQ(caller_at(300), 2);
}

TEST_F(TwoCallers, ForgettingFreesMemoryAndKeepsLaterAnswers) {
  sight(1, 0, 2000);
  sight(2, 2010, 4000);
  const size_t before = sightings_.memory();
  sightings_.forget_before(3905);
  EXPECT_LT(sightings_.memory(), before / 10);
  EXPECT_EQ(caller_at(3905), 2);
  EXPECT_EQ(caller_at(1000), std::nullopt);
}

}  // namespace
}  // namespace opaline
