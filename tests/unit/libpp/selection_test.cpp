#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "libpp/model/amounts.h"
#include "libpp/model/calendar.h"
#include "libpp/views/noise.h"
#include "libutil/clock.h"
#include "libutil/error.h"
#include "tests/unit/samples.h"

namespace opaline {
namespace {

class Calendar : public testing::Test {
 protected:
  Calendar() {
    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
    tzset();
  }

  // Now is 10:00 on the day that the clocks went forward.
  static std::string period(std::string_view since, std::string_view until = "") {
    return format_period(parse_period(since, until, 1'806'220'800 * kSecond));
  }
};

TEST_F(Calendar, TakesTimesAsPeopleTypeThem) {
  for (const char* const text : {"now", "0s", "10:00", "10am", "today 10:00", "2027-03-28T08:00:00Z",
                                 "2027-03-28 09:00 +01:00", "@1806220800"})
    EXPECT_EQ(period(text), "from 2027-03-28 10:00:00 on") << text;
  for (const char* const text :
       {"90m", "1h30m", "1.5H", "-90min", "1 hour 30 minutes ago", " 08:30 ", "8:30 AM"})
    EXPECT_EQ(period(text), "from 2027-03-28 08:30:00 on") << text;
  for (const char* const text : {"2027-01-31", "2027/1/31", "31.01.2027", "31 Jan 2027", "January 31, 2027",
                                 "31/01/2027", "1/31/2027", "31-JAN-2027"})
    EXPECT_EQ(period(text), "from 2027-01-31 00:00:00 on") << text;
  EXPECT_EQ(period("23:00", "01:00"), "from 2027-03-27 23:00:00 to 2027-03-28 01:00:00");
  EXPECT_EQ(period("09:00", "11:00"), "from 2027-03-28 09:00:00 to 2027-03-28 11:00:00");
  EXPECT_EQ(period("Yesterday 3:12pm", "10m"), "from 2027-03-27 15:12:00 to 2027-03-28 09:50:00");
}

TEST_F(Calendar, RefusesWhatIsUnclear) {
  for (const char* const text :
       {"10", "01/02/2027", "2027-02-30", "25:00", "soon", "10x", "1/2/27", "2027-01-31 noon"})
    EXPECT_THROW(period(text), Error) << text;
  EXPECT_THROW(period("5m", "10m"), Error);
}

// Of 400 comparisons of 12000 samples, how many find the function `slowed` 10% dearer, or any if it is not
// slowed.
int count_alarms(size_t functions, size_t slowed, double factor) {
  Random random(12);
  double total = 0;
  for (size_t i = 1; i <= functions; ++i) total += 1.0 / static_cast<double>(i);
  int alarms = 0;
  for (int trial = 0; trial < 400; ++trial) {
    const double speed = std::uniform_real_distribution(0.7, 1.4)(random);
    std::vector<Counts> counts;
    for (size_t i = 0; i < functions; ++i) {
      const double mean = 12000 / total / static_cast<double>(i + 1);
      const auto draw = [&](double expected) {
        return static_cast<double>(std::poisson_distribution(expected)(random));
      };
      counts.push_back({draw(mean), draw(mean * speed * (i == slowed ? factor : 1))});
    }
    const std::vector<Verdict> verdicts = weigh_against_noise(counts, 1);
    const auto is_alarm = [](const Verdict& verdict) {
      return verdict.is_real && verdict.percent.value_or(100) > 10;
    };
    alarms += (factor == 1 ? std::ranges::any_of(verdicts, is_alarm) : is_alarm(verdicts[slowed])) ? 1 : 0;
  }
  return alarms;
}

TEST(Noise, UnchangedProgramsPassNineteenTimesInTwentyAndASlowerFunctionFails) {
  for (const size_t functions : {3, 10, 100}) {
    EXPECT_LE(count_alarms(functions, 0, 1), 20) << functions;
    EXPECT_GE(count_alarms(functions, 0, 1.2), 360) << functions;
  }
}

TEST(Amounts, AgreeWithAPlainTable) {
  Random random(9);
  Amounts amounts;
  std::vector<db::Amount> table(40);
  for (int i = 0; i < 200; ++i) {
    const size_t column = random() % table.size();
    const db::Amount amount{random() % 9, random() % 9};
    Amounts one;
    one.add(column, amount);
    amounts.add(one);
    table[column] += amount;
    for (size_t j = 0; j < table.size(); ++j) ASSERT_EQ(amounts[j], table[j]);
  }
  EXPECT_TRUE(std::ranges::is_sorted(amounts, {}, &Amounts::Entry::column));
}

}  // namespace
}  // namespace opaline
