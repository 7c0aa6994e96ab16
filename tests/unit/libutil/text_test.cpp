#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "libutil/error.h"
#include "libutil/options.h"
#include "libutil/text.h"
#include "libutil/values.h"
#include "tests/unit/memory_file.h"
#include "tests/unit/samples.h"

namespace opaline {
namespace {

using testing::ElementsAre;

TEST(Text, AnyBytesBecomeStablePrintableText) {
  EXPECT_EQ(printable("é\t\xc3(\xe2\x80\xae\xe2\x80\xac"), "é\\x09\\xc3(\\xe2\\x80\\xae\\xe2\\x80\\xac");
  Random random(7);
  for (int i = 0; i < 2000; ++i) {
    const std::string text = printable(mutated("plain é € 😀", random));
    ASSERT_EQ(printable(text), text);
    ASSERT_TRUE(std::ranges::none_of(text, [](unsigned char c) { return c < ' '; }));
  }
}

TEST(Text, ListsSizesAndTimesAsPeopleTypeThem) {
  EXPECT_THAT(split_list("a,,b\\,c,"), ElementsAre("a", "b,c"));
  EXPECT_EQ(parse_size("--size", " 1.5 mb", 1, 1 << 30), 3 << 19);
  EXPECT_EQ(parse_duration("--time", "2M"), 120'000'000'000);
  EXPECT_EQ(parse_duration("--time", "90"), parse_duration("--time", "1m 30s"));
  for (const char* const bad : {"1.2.3", "1h30", "1 2s", ""})
    EXPECT_THROW(parse_duration("--time", bad), Error) << bad;
}

TEST(Lines, OverlongAndUnfinishedOnesAreSkipped) {
  const std::string text = "a\n" + std::string(200000, 'x') + "\nb\nunfinished";
  std::vector<std::string> lines;
  EXPECT_EQ(for_each_line(file_with(text).get(),
                          [&](std::string_view line) { return !lines.emplace_back(line).empty(); }),
            text.size() - 10);
  EXPECT_THAT(lines, ElementsAre("a", "b"));
}

}  // namespace
}  // namespace opaline
