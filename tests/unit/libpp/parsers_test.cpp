#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "libpp/model/demangle.h"
#include "libpp/sources/oprofile_file.h"
#include "libpp/sources/oprofile_name.h"
#include "tests/unit/samples.h"

namespace opaline {
namespace {

TEST(Demangle, LeavesABombAsItIs) {
  std::string bomb = "_Z1f1aIiiE";
  for (char i = '0'; i < 'Z'; i = i == '9' ? 'A' : static_cast<char>(i + 1))
    append_format(bomb, "S_IS{0}_S{0}_E", i);
  EXPECT_EQ(demangle(bomb, Demangling::kNormal), bomb);
  EXPECT_EQ(demangle(bomb.substr(0, 20) + "@plt", Demangling::kNormal),
            "f(a<int, int>, a<a<int, int>, a<int, int> >)@plt");
}

TEST(OprofileFile, SurvivesARoundTripAndAnyMutation) {
  Random random(10);
  OprofileFile file{.period = 5, .is_callee_kernel = true, .mtime = uint64_t{1} << 33, .anon_start = 7};
  for (uint32_t i = 0; i < 200; ++i) file.entries.push_back({random(), i});
  const std::string bytes = encode_oprofile_file(file);
  EXPECT_EQ(encode_oprofile_file(parse_oprofile_file(bytes)), bytes);
  for (int i = 0; i < 3000; ++i) {
    const std::string changed = mutated(bytes.substr(0, 104), random) + bytes.substr(104);
    ASSERT_LE(parse_oprofile_file(changed).entries.size() * 20, changed.size());
  }
  EXPECT_THAT(parse_oprofile_file(bytes.substr(0, 999)).problem, testing::HasSubstr("cut short at byte 999"));
}

TEST(OprofileName, HasEveryPart) {
  const OprofileName name =
      parse_oprofile_name(
          "{root}/bin/a/{dep}/{anon:[heap]}/9.0x10.0x20/{cg}/{kern}/ext4/CYCLES.100.3.9.10.all")
          .value_or(OprofileName());
  EXPECT_EQ(std::tie(name.application, name.image.path, name.event, name.period, name.unit_mask, name.tid,
                     name.cpu),
            std::tuple("/bin/a", "[heap] (tgid:9 range:0x10-0x20)", "CYCLES", 100, 3, 10, db::kNone));
  EXPECT_EQ(name.callee.value_or(OprofileImageName()).path, "/ext4");
  EXPECT_FALSE(parse_oprofile_name("{root}/bin/a/{dep}/{root}/bin/a/CYCLES.100.3.9.10"));
}

}  // namespace
}  // namespace opaline
