#pragma once

#include "libimage/elf/elf_file.h"

namespace opaline {

inline constexpr uint64_t kCodeStart = 0x1000;  // both the address and the offset

// A library in this machine's byte order, with `code` as its `.text`, and with no tables or symbols.
inline ElfFile::Pointer file_of_code(uint16_t machine, std::string_view code) {
  const auto headers = [&]<typename Header, typename Segment, typename SectionHeader>(char elf_class) {
    const auto size = static_cast<uint32_t>(code.size());
    struct {
      Header file{};
      Segment segment{};
      std::array<SectionHeader, 2> sections{};
    } all;
    std::ranges::copy(std::string(ELFMAG) + elf_class, all.file.e_ident);
    all.file.e_ident[EI_DATA] = std::endian::native == std::endian::little ? ELFDATA2LSB : ELFDATA2MSB;
    all.file.e_ident[EI_VERSION] = EV_CURRENT;
    all.file.e_type = ET_DYN;
    all.file.e_machine = machine;
    all.file.e_flags = machine == EM_ARM ? EF_ARM_BE8 : 0;
    all.file.e_phoff = sizeof(Header);
    all.file.e_phnum = 1;
    all.file.e_shoff = sizeof(Header) + sizeof(Segment);
    all.file.e_shnum = 2;
    all.segment.p_type = PT_LOAD;
    all.segment.p_flags = PF_X;
    all.sections[1].sh_type = SHT_PROGBITS;
    all.sections[1].sh_flags = SHF_EXECINSTR;
    all.segment.p_offset = all.segment.p_vaddr = all.sections[1].sh_offset = all.sections[1].sh_addr =
        kCodeStart;
    all.segment.p_filesz = all.segment.p_memsz = all.sections[1].sh_size = size;
    return std::string(reinterpret_cast<const char*>(&all), sizeof(all));
  };
  const bool is_narrow = machine == EM_386 || machine == EM_ARM || machine == EM_MIPS;
  std::string bytes = is_narrow ? headers.operator()<Elf32_Ehdr, Elf32_Phdr, Elf32_Shdr>(ELFCLASS32)
                                : headers.operator()<Elf64_Ehdr, Elf64_Phdr, Elf64_Shdr>(ELFCLASS64);
  bytes.resize(kCodeStart);
  return ElfFile::from_bytes(bytes.append(code), "code");
}

}  // namespace opaline
