#include "libimage/elf/module_layout.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "libimage/elf/image_files.h"

namespace opaline {
namespace {

using namespace std::string_view_literals;
using testing::ElementsAre;
using testing::IsEmpty;

// `.text` has "first" and "second", of 0x20 bytes each, and `.cold`, aligned to 0x80, has "third".
ElfFile::Pointer make_module(uint16_t machine) {
  constexpr std::string_view kNames = "\0.text\0.cold\0.symtab\0first\0second\0third\0"sv;
  const auto name = [&](std::string_view text) { return static_cast<uint32_t>(kNames.find(text)); };
  struct Image {
    Elf64_Ehdr header;
    std::array<Elf64_Shdr, 5> sections;
    std::array<Elf64_Sym, 3> symbols;
    std::array<char, 64> names;
  } image{};
  std::string_view(ELFMAG).copy(reinterpret_cast<char*>(image.header.e_ident), SELFMAG);
  image.header.e_ident[EI_CLASS] = ELFCLASS64;
  image.header.e_ident[EI_DATA] = std::endian::native == std::endian::big ? ELFDATA2MSB : ELFDATA2LSB;
  image.header.e_ident[EI_VERSION] = EV_CURRENT;
  image.header.e_type = ET_REL;
  image.header.e_machine = machine;
  image.header.e_shoff = offsetof(Image, sections);
  image.header.e_shentsize = sizeof(Elf64_Shdr);
  image.header.e_shnum = 5;
  image.header.e_shstrndx = 4;
  constexpr uint64_t kCode = SHF_ALLOC | SHF_EXECINSTR;
  image.sections[1] = {name(".text"), SHT_PROGBITS, kCode, 0, 0, 0x40, 0, 0, 8};
  image.sections[2] = {name(".cold"), SHT_PROGBITS, kCode, 0, 0, 0x10, 0, 0, 0x80};
  image.sections[3] = {name(".symtab"), SHT_SYMTAB, 0, 0, offsetof(Image, symbols), sizeof(image.symbols), 4};
  image.sections[4] = {0, SHT_STRTAB, 0, 0, offsetof(Image, names), kNames.size()};
  image.symbols = {{{name("first"), STT_FUNC, 0, 1, 0, 0x20},
                    {name("second"), STT_FUNC, 0, 1, 0x20, 0x20},
                    {name("third"), STT_FUNC, 0, 2, 0, 0x10}}};
  kNames.copy(image.names.data(), kNames.size());
  return ElfFile::from_bytes({reinterpret_cast<const char*>(&image), sizeof(image)}, "test.ko");
}

std::vector<NamedRange> functions_at(uint16_t machine, std::optional<uint64_t> code_start,
                                     const std::vector<uint64_t>& offsets) {
  const ElfFile::Pointer module = make_module(machine);
  return ImageFiles{module, module, module_segments(*module, code_start), 0, false}.functions_at(offsets);
}

TEST(ModuleLayout, StubsBeforeTheCodeGetNoNameAndEachSectionKeepsItsAlignment) {
  EXPECT_THAT(functions_at(EM_S390, 0x58, {0x08, 0x28}), IsEmpty());
  EXPECT_THAT(functions_at(EM_S390, 0x58, {0x58, 0x78, 0x100}),
              ElementsAre(NamedRange{0x58, 0x20, "first"}, NamedRange{0x78, 0x20, "second"},
                          NamedRange{0x100, 0x10, "third"}));
}

TEST(ModuleLayout, WithoutARecordedStartOnlyS390xHasNoNames) {
  EXPECT_THAT(functions_at(EM_S390, std::nullopt, {0x28}), IsEmpty());
  EXPECT_THAT(functions_at(EM_X86_64, std::nullopt, {0x28}), ElementsAre(NamedRange{0x20, 0x20, "second"}));
}

TEST(ModuleLayout, TheKernelsNamesGiveTheStartIfTheyAgree) {
  const ElfFile::Pointer module = make_module(EM_S390);
  std::vector<NamedRange> named = {{0x78, 0x20, "second"}, {0x100, 0x10, "third"}};
  EXPECT_EQ(infer_code_start(*module, named), 0x58U);
  named.push_back({0x50, 0x20, "first"});
  EXPECT_EQ(infer_code_start(*module, named), std::nullopt);
}

}  // namespace
}  // namespace opaline
