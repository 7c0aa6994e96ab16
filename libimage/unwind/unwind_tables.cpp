#include "libimage/unwind/unwind_tables.h"

#include "libimage/elf/plt.h"
#include "libimage/unwind/arm_exidx.h"
#include "libimage/unwind/arm_leaf.h"

#include <cstring>

namespace opaline {
namespace {

using Kind = UnwindRule::Kind;
using namespace std::string_view_literals;

CodeWindow read_around(const ElfFile& file, uint64_t address, uint64_t before, size_t after) {
  for (const CodeSegment& segment : file.code_segments()) {
    if (address - segment.address >= segment.size) continue;
    const auto position = static_cast<size_t>(std::min(before + address % 4, address - segment.address));
    return {file.read_address(address - position, position + after), position};
  }
  return {};
}

// The C library's `clone` for ARM has no tables. It calls the thread's function, and then `exit`.
bool is_arm_thread_start(const ElfFile& file, uint64_t return_address) {
  const std::string code = file.read_address(return_address, 8);
  return code.starts_with("\x4f\xf0\x01\x07\0\xdf"sv) || code.starts_with("\x01\x27\0\xdf"sv) ||
         code == "\x01\x70\xa0\xe3\0\0\0\xef"sv;
}

// Backwards, by the last byte, which is the rarest.
bool has_frame_setup(const Cpu& cpu, std::string_view code) {
  return std::ranges::any_of(cpu.frame_setups, [&](std::string_view setup) {
    for (std::string_view rest = code; !setup.empty() && !rest.empty(); rest.remove_suffix(1)) {
      const auto* const last = static_cast<const char*>(memrchr(rest.data(), setup.back(), rest.size()));
      if (last == nullptr) break;
      rest = {rest.data(), last + 1};
      if (rest.ends_with(setup)) return true;
    }
    return false;
  });
}

bool is_signal_return(const Cpu& cpu, const CodeWindow& window, CodePosition position) {
  const std::string_view expected = cpu.signal_return.code;
  if (expected.empty()) return false;
  if (position == CodePosition::kInCall) return window.from(1).starts_with(expected);
  const size_t before = std::min(window.position, expected.size());
  return window.code.find(expected, window.position - before) <= window.position;
}

}  // namespace

UnwindTables::UnwindTables(const ImageFiles& files, size_t memory_limit)
    : files_(files),
      binary_(*files.binary),
      cpu_(find_cpu(binary_.header().e_machine)),
      memory_limit_(memory_limit) {
  rule_ids_.max_load_factor(0.75F);
}

std::optional<CfiRow> UnwindTables::from_cfi(uint64_t address) {
  for (const auto source : {CfiTable::Source::kEhFrame, CfiTable::Source::kDebugFrame}) {
    const bool in_binary = source == CfiTable::Source::kEhFrame;
    auto& table = tables_[static_cast<size_t>(source)];
    if (!table) table.emplace(in_binary ? binary_ : *files_.debug, source, memory_limit_);
    is_over_limit_ |= table->is_over_limit();
    if (auto row = table->row_at(*cpu_, address + (in_binary ? 0 : files_.debug_bias))) return row;
  }
  return std::nullopt;
}

std::optional<UnwindRule> UnwindTables::from_arm_code(uint64_t address, CodePosition position,
                                                      const CodeWindow& window) const {
  if (position == CodePosition::kInCall) {
    if (is_arm_thread_start(binary_, address + 1)) return UnwindRule{Kind::kOutermost};
    return exidx_rule_at(binary_, address);
  }
  if (is_before_plt_jump(binary_, address)) return entry_rule(*cpu_);
  return arm_leaf_rule(window.code, window.position, exidx_rule_at(binary_, address));
}

UnwindRule UnwindTables::without_tables(uint64_t address, CodePosition position,
                                        const CodeWindow& window) const {
  constexpr uint64_t kLongestStartCode = 96;
  constexpr uint64_t kLongestFunction = 16 << 10;
  const uint64_t entry = binary_.header().e_entry & ~uint64_t{1};
  const bool is_program = binary_.program_header(PT_INTERP) != nullptr ||
                          binary_.header().e_type == ET_EXEC || binary_.section(".init_array") == nullptr;
  if (entry != 0 && is_program && address - entry < kLongestStartCode) return {Kind::kOutermost};
  if (position == CodePosition::kInterrupted && is_before_plt_jump(binary_, address))
    return entry_rule(*cpu_);
  if (cpu_->frame_setups.front().empty() || is_over_limit_) return {};

  // In code that keeps no frame pointer, the register may still hold that of a distant caller.
  const size_t ahead = cpu_->frame_setups.front().size() + 1;
  if (!has_frame_setup(*cpu_, std::string_view(window.code).substr(0, window.position + ahead)) &&
      !has_frame_setup(*cpu_, read_around(binary_, address, kLongestFunction, 0).code))
    return {};
  if (position == CodePosition::kInCall) return frame_pointer_rule(*cpu_);
  // Nor is it this function's in the prologue, or at the return.
  const std::string_view next = window.from(0);
  const bool returns =
      cpu_->link == kNoSlot ? next.starts_with('\xc3') : next.starts_with("\xc0\x03\x5f\xd6");
  if (returns || (cpu_->link == kNoSlot && next.starts_with('\x55'))) return entry_rule(*cpu_);
  return has_frame_setup(*cpu_, next.substr(0, ahead)) ? UnwindRule() : frame_pointer_rule(*cpu_);
}

uint32_t UnwindTables::rule_id(uint64_t offset, CodePosition position) {
  constexpr uint64_t kStretch = 512;
  const auto address = address_of(files_.segments, offset);
  if (!address || cpu_ == nullptr) return rules_.intern({});
  // One row mostly covers a function's whole body, and finding it takes a read of the file.
  KnownRow& known = rows_[*address / kStretch];
  if (*address - known.start < known.size) return known.rule;

  const auto row = from_cfi(*address);
  // Where a signal return has tables at all, only x86's restore every register.
  const bool trusts_tables =
      row && (cpu_->link == kNoSlot || (row->rule.kind == Kind::kCall && binary_.fd() >= 0));
  const CodeWindow window = trusts_tables ? CodeWindow() : read_around(binary_, *address, kStretch, kStretch);
  if (is_signal_return(*cpu_, window, position)) return rules_.intern(signal_return_rule(*cpu_));
  if (!row) {
    const auto rule = cpu_->machine == EM_ARM ? from_arm_code(*address, position, window) : std::nullopt;
    return rules_.intern(rule ? *rule : without_tables(*address, position, window));
  }
  const uint32_t id = rules_.intern(row->rule);
  const auto size = static_cast<uint32_t>(row->before + row->after);
  if (trusts_tables && size > known.size / 4) known = {*address - row->before, size, id};
  return id;
}

std::optional<uint64_t> UnwindTables::function_start(uint64_t offset) {
  const auto address = address_of(files_.segments, offset);
  const auto row = address && cpu_ != nullptr ? from_cfi(*address) : std::nullopt;
  return row ? std::optional(offset - row->into_function) : std::nullopt;
}

size_t UnwindTables::memory() const {
  size_t tables = 0;
  for (const auto& table : tables_) tables += table ? table->memory() : 0;
  return tables + rule_ids_.bucket_count() * 12 + rows_.bucket_count() * 32 + rules_.memory() +
         size_t{rules_.size()} * 96;
}

void UnwindTables::unload() {
  for (auto& table : tables_) table.reset();
}

}  // namespace opaline
