#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include "libevents/kernel/machine.h"
#include "libevents/kernel/records.h"
#include "libevents/naming/event_code.h"
#include "libimage/elf/image_files.h"
#include "libimage/elf/kernel_symbols.h"
#include "libpp/model/demangle.h"
#include "libpp/sources/oprofile_file.h"
#include "libpp/sources/oprofile_name.h"
#include "libutil/error.h"
#include "libutil/options.h"
#include "tests/unit/samples.h"

namespace opaline {
namespace {

using testing::ElementsAre;

UniqueFd file_with(std::string_view text) {
  UniqueFd fd(memfd_create("test", 0));
  EXPECT_TRUE(write_all(fd.get(), text));
  lseek(fd.get(), 0, SEEK_SET);
  return fd;
}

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
  EXPECT_THAT(parse_cpu_list("3, 0-1,1\r\n"), testing::Optional(ElementsAre(0, 1, 3)));
  EXPECT_FALSE(parse_cpu_list("0-99999999"));
  EXPECT_EQ(parse_size("--size", " 1.5 mb", 1, 1 << 30), 3 << 19);
  EXPECT_EQ(parse_duration("--time", "2M"), 120'000'000'000);
  EXPECT_THROW(parse_duration("--time", "1.2.3"), Error);
}

TEST(Lines, OverlongAndUnfinishedOnesAreSkipped) {
  const std::string text = "a\n" + std::string(200000, 'x') + "\nb\nunfinished";
  std::vector<std::string> lines;
  EXPECT_EQ(for_each_line(file_with(text).get(),
                          [&](std::string_view line) { return !lines.emplace_back(line).empty(); }),
            text.size() - 10);
  EXPECT_THAT(lines, ElementsAre("a", "b"));
}

TEST(EventSpec, HasOprofilesFields) {
  const EventSpec spec = parse_event_spec("perf::cycles:0x10:MISS:0:1");
  EXPECT_EQ(std::tie(spec.name, spec.period, spec.unit_mask, spec.kernel, spec.user),
            std::tuple("perf::cycles", 16, "MISS", false, true));
  for (const char* const bad : {"", ":1", "a:0", "a:1:0:2", "a:1:0:0:0", "a:1:0:1:1:1"})
    EXPECT_THROW(parse_event_spec(bad), Error) << bad;
  EXPECT_EQ(resolve_event({.name = "Minor-Faults"}).front().attr.config, PERF_COUNT_SW_PAGE_FAULTS_MIN);
}

TEST(RecordDecoder, GivesNothingFromOutsideARecord) {
  Random random(8);
  int samples = 0;
  for (int i = 0; i < 30000; ++i) {
    perf_event_attr attr{};
    attr.sample_type = random() & (random() >> 1);
    attr.read_format = attr.sample_regs_user = random() % 32;
    attr.sample_id_all = random() & 1;
    std::string bytes;
    for (uint64_t word = 0, count = 1 + random() % 30; word < count; ++word) {
      append_integer(bytes,
                     word == 0           ? random() % 23
                     : random() % 9 == 0 ? random()
                                         : random() % 9,
                     std::endian::little);
    }
    RecordDecoder decoder(attr, std::endian::little);
    Record record;
    decoder.decode(bytes, record);
    if (const auto* const sample = std::get_if<SampleRecord>(&record.body)) {
      ++samples;
      ASSERT_LE(sample->stack.size() + 8 * (sample->chain.size() + sample->registers.size()), bytes.size());
    }
  }
  EXPECT_GT(samples, 500);
}

TEST(KernelSymbols, EndAtTheNextOneAndStayInTheirModule) {
  const auto symbols = read_kallsyms(
      file_with("1000 T _stext\n1000 T __first\n1000 t first\r\n1010 D data\n1020 W last\n1030 T _etext\n"
                "1040 t init\n9010 t b\t[one]\n9000 t a\t[one]\na000 t c\t[two]\n")
          .get(),
      true);
  EXPECT_THAT(symbols->functions_from(0x1000, "", std::array<uint64_t, 4>{0, 0x1f, 0x2f, 0x40}),
              ElementsAre(NamedRange{0, 0x20, "first"}, NamedRange{0x20, 0x10, "last"}));
  EXPECT_THAT(symbols->functions_at("one", std::array<uint64_t, 2>{0x900f, 0x9010}),
              ElementsAre(NamedRange{0x9000, 0x10, "a"}));
}

TEST(ElfFile, MutatedFilesGiveOnlyNamesThatCoverTheirOffsets) {
  const std::string original = read_file("/bin/true").value_or("");
  Random random(9);
  size_t names = 0;
  for (int i = 0; i < 1500; ++i) {
    // The headers and tables are at both ends.
    std::string bytes = original;
    for (int j = 0; j < 6; ++j)
      bytes[(random() % 6000 + bytes.size() - 2000) % bytes.size()] = static_cast<char>(random());
    const auto file = ElfFile::from_bytes(bytes, "mutated");
    if (!file) continue;
    std::vector<uint64_t> offsets;
    for (uint64_t offset = 0; offset < 0x3000; offset += 64) offsets.push_back(offset);
    for (const NamedRange& function : ImageFiles{file, file, file->code_segments()}.functions_at(offsets)) {
      ++names;
      ASSERT_TRUE(std::ranges::any_of(offsets, [&](uint64_t offset) { return function.covers(offset); }));
    }
  }
  EXPECT_GT(names, 1000);
}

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
