#include "libimage/cfi_excerpt.h"

#include "libutil/bytes.h"

namespace opaline {
namespace {

// Version 1 of `.eh_frame_hdr`, with 32-bit fields: where the table is, a count, and then sorted pairs of a
// function and its entry, both counted from the index.
constexpr std::string_view kIndexStart = "\x01\x1b\x03\x3b";
constexpr uint32_t kIndexHeadSize = 12;
constexpr uint32_t kPairSize = 8;
constexpr uint32_t kLargestEntry = 1 << 20;

// 0 past the end of the file.
int32_t number_at(const ElfFile& file, uint64_t address) {
  const std::string bytes = file.read_address(address, 4);
  return bytes.size() == 4 ? static_cast<int32_t>(ByteCursor(bytes, file.byte_order()).u32()) : 0;
}

// A CIE or an FDE, with its length. Empty if it is malformed.
std::string entry_at(const ElfFile& file, uint64_t address) {
  const auto length = static_cast<uint32_t>(number_at(file, address));
  if (length < 4 || length > kLargestEntry) return {};
  std::string entry = file.read_address(address, length + 4);
  return entry.size() == length + 4 ? entry : std::string();
}

// A file like `model`, whose only segment is an index, with the table after it.
std::string wrap(const ElfFile& model, uint64_t address, std::string_view index, std::string_view table) {
  const bool is_wide = model.is_64_bit();
  const size_t header_size = is_wide ? sizeof(Elf64_Ehdr) : sizeof(Elf32_Ehdr);
  const size_t segment_size = is_wide ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr);
  std::string bytes(std::begin(model.header().e_ident), std::end(model.header().e_ident));
  const auto add = [&](auto width, std::initializer_list<uint64_t> values) {
    for (const uint64_t value : values)
      append_integer(bytes, static_cast<decltype(width)>(value), model.byte_order());
  };
  const auto add_words = [&](std::initializer_list<uint64_t> values) {
    is_wide ? add(uint64_t{}, values) : add(uint32_t{}, values);
  };
  add(uint16_t{}, {ET_DYN, model.header().e_machine});
  add(uint32_t{}, {EV_CURRENT});
  add_words({0, header_size, 0});
  add(uint32_t{}, {model.header().e_flags});
  add(uint16_t{}, {header_size, segment_size, 1, 0, 0, 0});
  add(uint32_t{}, {PT_GNU_EH_FRAME});
  if (is_wide) add(uint32_t{}, {PF_R});
  add_words({header_size + segment_size, address, address, index.size(), index.size()});
  bytes.resize(header_size + segment_size);
  return bytes.append(index).append(table).append(4, '\0');
}

}  // namespace

bool has_cfi_index(const ElfFile& file) {
  const GElf_Phdr* const index = file.program_header(PT_GNU_EH_FRAME);
  return index != nullptr && file.read_address(index->p_vaddr, kIndexStart.size()) == kIndexStart;
}

std::string cfi_excerpt(const ElfFile& file, uint64_t address) {
  const uint64_t index = file.program_header(PT_GNU_EH_FRAME)->p_vaddr;
  const auto pair = [&](uint64_t number) { return index + kIndexHeadSize + number * kPairSize; };
  const auto target_of = [&](uint64_t field) {
    return index + static_cast<uint64_t>(number_at(file, field));
  };
  uint64_t low = 0;
  for (uint64_t high = static_cast<uint32_t>(number_at(file, index + 8)); low < high;) {
    const uint64_t middle = (low + high) / 2;
    target_of(pair(middle)) <= address ? low = middle + 1 : high = middle;
  }
  if (low == 0) return {};
  const uint64_t fde_address = target_of(pair(low - 1) + 4);
  const std::string fde = entry_at(file, fde_address);
  if (fde.empty()) return {};
  std::string table = entry_at(file, fde_address + 4 - load<uint32_t>(&fde[4], file.byte_order()));
  if (table.empty()) return {};

  // The FDE keeps its address, from which its fields count. Its CIE and a new index come just before it.
  const uint64_t distance = kIndexHeadSize + kPairSize + table.size();
  const uint64_t start = fde_address - distance;
  std::string new_index(kIndexStart);
  for (const uint64_t field :
       {uint64_t{kIndexHeadSize + kPairSize - 4}, uint64_t{1}, target_of(pair(low - 1)) - start, distance})
    append_integer(new_index, static_cast<uint32_t>(field), file.byte_order());
  table.append(fde, 0, 4);
  append_integer(table, static_cast<uint32_t>(table.size()), file.byte_order());
  table.append(fde, 8);
  return wrap(file, start, new_index, table);
}

}  // namespace opaline
