#include "libimage/elf/plt.h"

#include <algorithm>

#include "libutil/bytes.h"
#include "libutil/interner.h"

namespace opaline {
namespace {

constexpr auto kLittle = std::endian::little;
constexpr size_t kLongestStub = 32;

struct Stub {
  uint64_t start = 0;
  uint64_t size = 0;  // up to and including the jump
  uint64_t slot = 0;
};

uint64_t sign_extend(uint64_t value, unsigned bits) {
  const uint64_t sign = uint64_t{1} << (bits - 1);
  return (value ^ sign) - sign;
}

// Each decoder is given the code from a possible start of a stub on.

// [endbr] [mov $index, %reg] [bnd] jmp *slot
std::optional<Stub> decode_x86(const ElfFile& file, uint64_t start, std::string_view code) {
  size_t at = code.starts_with("\xf3\x0f\x1e") ? 4 : 0;
  if (code.substr(at).starts_with("\x41\xbb")) {
    at += 6;
  } else if (code[at] == '\xb9') {
    at += 5;
  }
  if (code[at] == '\xf2') ++at;
  const uint64_t operand = sign_extend(load<uint32_t>(&code[at + 2], kLittle), 32);
  const uint64_t size = at + 6;
  if (code.substr(at, 2) == "\xff\x25") {
    return Stub{start, size,
                file.header().e_machine == EM_X86_64 ? start + size + operand : uint32_t(operand)};
  }
  const Section* const table = file.section(file.section(".got.plt") != nullptr ? ".got.plt" : ".got");
  if (code.substr(at, 2) == "\xff\xa3" && table != nullptr)
    return Stub{start, size, table->sh_addr + operand};
  return std::nullopt;
}

// adrp x16, page; ldr x17, [x16, offset]; add x16, ...; br x17
std::optional<Stub> decode_aarch64(uint64_t start, ByteCursor code) {
  const uint32_t adrp = code.u32();
  const uint32_t ldr = code.u32();
  if ((adrp & 0x9f00001f) != 0x90000010 || (ldr & 0xffc003ff) != 0xf9400211) return std::nullopt;
  const uint64_t pages = sign_extend((adrp >> 29 & 3) | (adrp >> 5 & 0x7ffff) << 2, 21);
  return Stub{start, 16, ((start >> 12) + pages) * 4096 + uint64_t{ldr >> 10 & 0xfff} * 8};
}

// add ip, pc, #a; add ip, ip, #b; ...; ldr pc, [ip, #c]!
std::optional<Stub> decode_arm(uint64_t start, ByteCursor code) {
  uint32_t slot = static_cast<uint32_t>(start) + 8;
  for (uint64_t size = 4; size <= 16; size += 4) {
    const uint32_t word = code.u32();
    if (size > 4 && word >> 12 == 0xe5bcf) return Stub{start, size, slot + (word & 0xfff)};
    if (word >> 12 != (size == 4 ? 0xe28fcU : 0xe28ccU)) break;
    slot += std::rotr(word & 0xff, static_cast<int>(word >> 8 & 15) * 2);
  }
  return std::nullopt;
}

// auipc t3, high; ld t3, low(t3); jalr t1, t3
std::optional<Stub> decode_riscv(uint64_t start, ByteCursor code) {
  const uint32_t auipc = code.u32();
  const uint32_t ld = code.u32();
  if ((auipc & 0xfff) != 0xe17 || (ld & 0xfffff) != 0xe3e03) return std::nullopt;
  return Stub{start, 12, start + sign_extend(auipc & ~0xfffU, 32) + sign_extend(ld >> 20, 12)};
}

// larl %r1, slot; lg %r1, 0(%r1); br %r1
std::optional<Stub> decode_s390(uint64_t start, ByteCursor code) {
  if (code.next<uint16_t>() != 0xc010) return std::nullopt;
  return Stub{start, 14, start + 2 * sign_extend(code.u32(), 32)};
}

std::optional<Stub> decode(const ElfFile& file, uint64_t start) {
  std::string code = file.read_address(start, kLongestStub);
  code.resize(kLongestStub);
  switch (file.header().e_machine) {
    case EM_386:
    case EM_X86_64:
      return start % 8 == 0 ? decode_x86(file, start, code) : std::nullopt;
    case EM_AARCH64:
      return decode_aarch64(start, ByteCursor(code, kLittle));
    case EM_ARM:
      return decode_arm(start, ByteCursor(code, kLittle));
    case EM_RISCV:
      return decode_riscv(start, ByteCursor(code, kLittle));
    case EM_S390:
      return decode_s390(start, ByteCursor(code, std::endian::big));
    default:
      return std::nullopt;
  }
}

std::optional<Stub> stub_at(const ElfFile& file, uint64_t address) {
  if (!is_in_plt(file, address)) return std::nullopt;
  for (uint64_t back = address % 4; back < 20; back += 4) {
    if (const auto stub = decode(file, address - back); stub && back < stub->size) return stub;
  }
  return std::nullopt;
}

// The function that the dynamic linker puts in a slot: by symbol, or by the resolver that chooses it.
std::string target_name(const ElfFile& file, const Section& relocations, ByteCursor entry) {
  entry.take(file.word_size());  // the slot
  const uint64_t symbol_index = file.take_word(entry) >> (file.is_64_bit() ? 32 : 8);
  const uint64_t addend = relocations.sh_type == SHT_RELA ? file.take_word(entry) : 0;
  if (symbol_index == 0) {
    const Section* const table = fullest_symbol_table(file);
    const auto resolvers =
        table == nullptr ? std::vector<NamedRange>() : find_functions(file, *table, {&addend, 1});
    return resolvers.empty() ? "" : resolvers.front().name;
  }
  const Section* const table = file.section(".dynsym");
  if (table == nullptr) return {};
  const std::string symbol = file.read(table->sh_offset + symbol_index * table->sh_entsize, 4);
  GElf_Sym named{};
  named.st_name = ByteCursor(symbol, file.byte_order()).u32();
  return symbol_name(file, *table, named);
}

}  // namespace

std::vector<NamedRange> find_plt_stubs(const ElfFile& file, std::span<const uint64_t> addresses) {
  HashMap<uint64_t, Stub> by_slot;
  for (const uint64_t address : addresses) {
    if (const auto stub = stub_at(file, address)) by_slot[stub->slot] = *stub;
  }
  std::vector<NamedRange> stubs;
  for (const char* const name : {".rela.plt", ".rel.plt", ".rela.dyn", ".rel.dyn"}) {
    const Section* const section = file.section(name);
    if (section == nullptr || section->sh_size > 256 << 20) continue;
    const size_t entry_size = file.word_size() * (section->sh_type == SHT_RELA ? 3 : 2);
    const size_t step = entry_size * 2048;
    for (uint64_t at = 0; at < section->sh_size && !by_slot.empty(); at += step) {
      const std::string bytes =
          file.read(section->sh_offset + at, std::min<uint64_t>(step, section->sh_size - at));
      for (size_t i = 0; i + entry_size <= bytes.size(); i += entry_size) {
        const ByteCursor entry(std::string_view(bytes).substr(i, entry_size), file.byte_order());
        const auto found = by_slot.find(file.is_64_bit() ? ByteCursor(entry).u64() : ByteCursor(entry).u32());
        if (found == by_slot.end()) continue;
        if (const std::string target = target_name(file, *section, entry); !target.empty()) {
          stubs.push_back({found->second.start, found->second.size, target + "@plt"});
        }
        by_slot.erase(found);
      }
    }
  }
  std::ranges::sort(stubs, {}, &NamedRange::start);
  return stubs;
}

bool is_in_plt(const ElfFile& file, uint64_t address) {
  return std::ranges::any_of(file.sections(), [&](const Section& section) {
    return address - section.sh_addr < section.sh_size && section.is_code() &&
           (section.name.starts_with(".plt") || section.name == ".iplt");
  });
}

bool is_before_plt_jump(const ElfFile& file, uint64_t address) { return stub_at(file, address).has_value(); }

}  // namespace opaline
