#include "libpp/annotate/kept_code.h"

#include <sys/mman.h>

#include <cerrno>

#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline {
namespace {

using namespace std::string_view_literals;

// These return false if libelf refuses something.
bool add_section(Elf* elf, GElf_Shdr header, std::string_view bytes) {
  Elf_Scn* const section = elf_newscn(elf);
  Elf_Data* const data = elf_newdata(section);
  if (data == nullptr) return false;
  data->d_buf = const_cast<char*>(bytes.data());
  data->d_size = bytes.size();
  data->d_align = 1;
  return gelf_update_shdr(section, &header) != 0;
}

// For the first section, once libelf has given it a place.
bool add_segment(Elf* elf) {
  GElf_Shdr text;
  if (gelf_newphdr(elf, 1) == nullptr) return false;
  if (elf_update(elf, ELF_C_NULL) < 0) return false;
  if (gelf_getshdr(elf_getscn(elf, 1), &text) == nullptr) return false;
  GElf_Phdr segment{PT_LOAD,      PF_R | PF_X,  text.sh_offset, text.sh_addr,
                    text.sh_addr, text.sh_size, text.sh_size,   1};
  return gelf_update_phdr(elf, 0, &segment) != 0;
}

bool write_file(int fd, std::string_view kept, uint64_t address) {
  constexpr std::string_view kSectionNames = "\0.text\0.shstrtab\0"sv;
  if (kept.size() <= EI_NIDENT) return false;
  const bool is_64_bit = kept[EI_CLASS] == ELFCLASS64;
  const std::endian order = kept[EI_DATA] == ELFDATA2MSB ? std::endian::big : std::endian::little;
  const size_t header_size = is_64_bit ? sizeof(Elf64_Ehdr) : sizeof(Elf32_Ehdr);
  if (kept.size() <= header_size) return false;

  // Only what tells objdump the kind of CPU is taken over.
  GElf_Ehdr header{.e_type = ET_EXEC, .e_version = EV_CURRENT, .e_shstrndx = 2};
  kept.copy(reinterpret_cast<char*>(header.e_ident), EI_NIDENT);
  header.e_machine = load<uint16_t>(&kept[offsetof(GElf_Ehdr, e_machine)], order);
  header.e_flags =
      load<uint32_t>(&kept[is_64_bit ? offsetof(Elf64_Ehdr, e_flags) : offsetof(Elf32_Ehdr, e_flags)], order);
  const GElf_Shdr text{
      .sh_name = 1, .sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC | SHF_EXECINSTR, .sh_addr = address};
  const GElf_Shdr names{.sh_name = 7, .sh_type = SHT_STRTAB};

  elf_version(EV_CURRENT);
  const ElfHandle elf(elf_begin(fd, ELF_C_WRITE, nullptr), elf_end);
  if (gelf_newehdr(elf.get(), kept[EI_CLASS]) == nullptr) return false;
  if (gelf_update_ehdr(elf.get(), &header) == 0) return false;
  if (!add_section(elf.get(), text, kept.substr(header_size))) return false;
  if (!add_section(elf.get(), names, kSectionNames)) return false;
  if (!add_segment(elf.get())) return false;
  return elf_update(elf.get(), ELF_C_WRITE) > 0;
}

}  // namespace

ElfFile::Pointer file_of_kept_code(std::string_view kept, uint64_t address) {
  UniqueFd fd(memfd_create("code", MFD_CLOEXEC));
  if (!fd) throw file_error("cannot make a file for objdump", errno);
  if (!write_file(fd.get(), kept, address)) return nullptr;
  const std::string path = sformat("/proc/{}/fd/{}", getpid(), fd.get());
  return ElfFile::adopt(std::move(fd), path);
}

}  // namespace opaline
