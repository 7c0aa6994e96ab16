#include "libimage/cfi_table.h"

#include <dwarf.h>

#include <cstdlib>
#include <span>

#include "libimage/cfi_excerpt.h"
#include "libutil/bytes.h"

namespace opaline {
namespace {

constexpr int kPowerPcLink = 65;
constexpr int kGeneralRegisters = 32;

uint64_t unpacked_size(const ElfFile& file, const Section* section) {
  if (section == nullptr) return 0;
  if ((section->sh_flags & SHF_COMPRESSED) == 0) return section->sh_size;
  const std::string start = file.read(section->sh_offset, sizeof(Elf64_Chdr));
  ByteCursor header(start, file.byte_order());
  header.take(file.is_64_bit() ? 8 : 4);
  return std::max<uint64_t>(section->sh_size, file.is_64_bit() ? header.u64() : header.u32());
}

uint8_t slot_of(const Cpu& cpu, uint64_t number) {
  if ((cpu.machine == EM_PPC || cpu.machine == EM_PPC64) && number == kPowerPcLink) return cpu.link;
  return number < kGeneralRegisters ? static_cast<uint8_t>(number) : kNoSlot;
}

Location to_location(const Cpu& cpu, std::span<const Dwarf_Op> operations, bool load, UnwindRule& rule) {
  if (operations.back().atom == DW_OP_stack_value) {
    operations = operations.first(operations.size() - 1);
    load = false;
  }
  if (operations.empty() || operations.size() > 32) return {};
  const Dwarf_Op& first = operations.front();
  if (operations.size() == 1 && first.atom == DW_OP_regx) return {slot_of(cpu, first.number)};
  if (operations.size() == 1 && first.atom == DW_OP_bregx) {
    return {slot_of(cpu, first.number), load, static_cast<int32_t>(first.number2)};
  }
  if (first.atom == DW_OP_call_frame_cfa) {
    if (operations.size() == 1) return {Location::kCfa, load};
    if (operations.size() == 2 && operations[1].atom == DW_OP_plus_uconst) {
      return {Location::kCfa, load, static_cast<int32_t>(operations[1].number)};
    }
  }
  const Location location{Location::kExpression, load, static_cast<int32_t>(rule.operations.size())};
  for (const Dwarf_Op& operation : operations)
    rule.operations.push_back({operation.atom, operation.number, operation.number2});
  rule.operations.emplace_back();
  return location;
}

std::optional<UnwindRule> to_rule(const Cpu& cpu, Dwarf_Frame* frame) {
  bool is_signal = false;
  const int return_column = dwarf_frame_info(frame, nullptr, nullptr, &is_signal);
  UnwindRule rule{is_signal ? UnwindRule::Kind::kSignal : UnwindRule::Kind::kCall};
  std::array<Dwarf_Op, 3> room{};
  Dwarf_Op* operations = nullptr;
  size_t count = 0;
  if (dwarf_frame_cfa(frame, &operations, &count) != 0 || count == 0) return std::nullopt;
  rule.cfa = to_location(cpu, {operations, count}, false, rule);

  // With no operations, a null pointer means "same value", and any other "undefined".
  if (dwarf_frame_register(frame, return_column, room.data(), &operations, &count) != 0) return std::nullopt;
  if (count == 0 && operations != nullptr) return UnwindRule{UnwindRule::Kind::kOutermost};
  rule.return_address = count == 0 ? Location{cpu.link} : to_location(cpu, {operations, count}, true, rule);

  for (const uint8_t slot : cpu.slots) {
    const int column = slot == cpu.link && slot >= kGeneralRegisters ? kPowerPcLink : slot;
    if (slot == kNoSlot || slot == cpu.pc || slot == cpu.sp || (column == return_column && !is_signal))
      continue;
    if (dwarf_frame_register(frame, column, room.data(), &operations, &count) == 0 && count != 0) {
      rule.saved.push_back({slot, to_location(cpu, {operations, count}, true, rule)});
    }
  }
  // On PowerPC the caller's stack pointer is not the CFA of a signal frame.
  if (is_signal && dwarf_frame_register(frame, cpu.sp, room.data(), &operations, &count) == 0 && count != 0) {
    rule.saved.push_back({cpu.sp, to_location(cpu, {operations, count}, true, rule)});
  }
  rule.find_plain_reach();
  return rule;
}

}  // namespace

uint64_t CfiTable::size_in(const ElfFile& file, Source source) {
  if (source == Source::kDebugFrame) return unpacked_size(file, file.section(".debug_frame"));
  // Without section headers, libdw reads from the table to the end of the file.
  if (file.sections().empty()) return file.program_header(PT_GNU_EH_FRAME) == nullptr ? 0 : file.size();
  const auto size_of = [&](std::string_view name) {
    return std::min(unpacked_size(file, file.section(name)), file.size());
  };
  return size_of(".eh_frame") + size_of(".eh_frame_hdr");
}

CfiTable::CfiTable(const ElfFile& file, Source source) : elf_(file.new_handle()) {
  if (!elf_) return;
  if (source == Source::kEhFrame) {
    load_eh_frame();
  } else {
    file.hide_sections(elf_.get(), [](std::string_view name) { return name != ".debug_frame"; });
    dwarf_.reset(dwarf_begin_elf(elf_.get(), DWARF_C_READ, nullptr));
    cfi_ = dwarf_getcfi(dwarf_.get());
  }
  if (!file.is_unchanged()) cfi_ = nullptr;
}

void CfiTable::load_eh_frame() {
  owned_cfi_.reset(dwarf_getcfi_elf(elf_.get()));
  cfi_ = owned_cfi_.get();
}

std::optional<CfiTable::Row> CfiTable::row_in_file(const ElfFile& file, const Cpu& cpu, uint64_t address) {
  std::string excerpt = cfi_excerpt(file, address);
  if (excerpt.empty() || !file.is_unchanged()) return std::nullopt;
  CfiTable table(ElfHandle(elf_memory(excerpt.data(), excerpt.size()), elf_end));
  table.load_eh_frame();
  return table.row_at(cpu, address);
}

std::optional<CfiTable::Row> CfiTable::row_at(const Cpu& cpu, uint64_t address) const {
  Dwarf_Addr start = 0;
  Dwarf_Addr end = 0;
  const auto frame_at = [&](uint64_t place) {
    Dwarf_Frame* frame = nullptr;
    if (cfi_ != nullptr && dwarf_cfi_addrframe(cfi_, place, &frame) == 0)
      dwarf_frame_info(frame, &start, &end, nullptr);
    return std::unique_ptr<Dwarf_Frame, void (*)(void*)>(frame, std::free);
  };
  const auto frame = frame_at(address);
  auto rule = frame ? to_rule(cpu, frame.get()) : std::nullopt;
  if (!rule) return std::nullopt;
  Row row{std::move(*rule), address - start, end - address};
  // After DW_CFA_restore_state, libdw can give the start of the row that was remembered.
  if (!frame_at(start) || end != address + row.after) row.before = 0;
  return row;
}

}  // namespace opaline
