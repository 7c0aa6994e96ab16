#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "libimage/elf/image_files.h"
#include "libimage/elf/kernel_symbols.h"
#include "tests/unit/memory_file.h"
#include "tests/unit/samples.h"

namespace opaline {
namespace {

using testing::ElementsAre;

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

}  // namespace
}  // namespace opaline
