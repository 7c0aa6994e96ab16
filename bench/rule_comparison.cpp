#include "bench/rule_comparison.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "libimage/unwind/cfi_table.h"
#include "libimage/unwind/inference/rule_inference.h"

namespace opaline {
namespace {

// By address, the letter of each ARM mapping symbol: `a` for ARM, `t` for Thumb and `d` for data.
std::map<uint64_t, char> mapping_symbols(const ElfFile& file) {
  std::map<uint64_t, char> kinds;
  const Section* const table = file.section(".symtab");
  if (file.header().e_machine != EM_ARM || table == nullptr) return kinds;
  const std::string names = file.read(file.sections().at(table->sh_link), SIZE_MAX);
  const std::string symbols = file.read(*table, SIZE_MAX);
  for (size_t at = 0; at + sizeof(Elf32_Sym) <= symbols.size(); at += sizeof(Elf32_Sym)) {
    ByteCursor symbol(std::string_view(symbols).substr(at), file.byte_order());
    const std::string name = names.substr(symbol.u32(), 2);
    if (name.starts_with('$')) kinds[symbol.u32()] = name.back();
  }
  return kinds;
}

Location from_cfa(const UnwindRule& rule, Location location) {
  if (!location.load || location.base != rule.cfa.base) return location;
  return {Location::kCfa, true, location.offset - rule.cfa.offset};
}

// A value that is both in its register and on the stack may be taken from either.
bool can_agree(const Location& first, const Location& second) {
  return first == second || first.load != second.load;
}

Verdict judge(const Code& code, const UnwindRule& inferred, const UnwindRule& truth, CodePosition position) {
  if (inferred.kind != UnwindRule::Kind::kCall) return Verdict::kUnknown;
  const auto agree = [&](const Location& ours, const Location& theirs) {
    return theirs.base == Location::kExpression ||
           can_agree(from_cfa(inferred, ours), from_cfa(truth, theirs));
  };
  const bool has_lost_link = position == CodePosition::kInCall && !inferred.return_address.load;
  if (!agree(inferred.return_address, truth.return_address) || (has_lost_link && truth.return_address.load))
    return Verdict::kWrong;
  for (const uint8_t slot : code.set.frame_pointers) {
    const auto ours = std::ranges::find(inferred.saved, slot, &SavedRegister::slot);
    const auto theirs = std::ranges::find(truth.saved, slot, &SavedRegister::slot);
    if (ours == inferred.saved.end() || theirs == truth.saved.end() || ours->location.base == kNoSlot)
      continue;
    if (!agree(ours->location, theirs->location)) return Verdict::kWrong;
  }
  if (inferred.cfa.base != truth.cfa.base || truth.cfa.base == Location::kExpression)
    return Verdict::kOtherBase;
  return inferred.cfa == truth.cfa ? Verdict::kRight : Verdict::kWrong;
}

class Comparer {
 public:
  Comparer(const ElfFile& binary, const ElfFile& tables, const std::function<void(const Finding&)>& report)
      : code_(Code::of(binary).value()),
        inference_(code_),
        kinds_(mapping_symbols(tables)),
        report_(report) {}

  void compare_function(CfiTable& table, AddressRange function) {
    std::vector<std::pair<uint64_t, CodePosition>> places;
    for (uint64_t address = function.start; address < function.end;) {
      const auto next_kind = kinds_.upper_bound(address);
      const char kind = next_kind == kinds_.begin() ? 'a' : std::prev(next_kind)->second;
      if (kind == 'd') {
        address = next_kind == kinds_.end() ? function.end : next_kind->first;
        continue;
      }
      const Instruction instruction = code_.at(kind == 't' ? address | kThumbBit : address);
      if (instruction.flow != Flow::kPadding && instruction.flow != Flow::kStop)
        places.emplace_back(address, CodePosition::kInterrupted);
      address += instruction.size;
      if (instruction.is_call()) places.emplace_back(address - 1, CodePosition::kInCall);
    }
    if (std::ranges::any_of(
            places, [&](const auto& place) { return is_impossible(table, place.first, place.second); })) {
      ++result.faulty_functions;
      return;
    }
    // Samples come in any order, and a rule may build on earlier ones.
    std::ranges::shuffle(places, std::minstd_rand(static_cast<uint32_t>(function.start)));
    for (const auto& [address, position] : places) compare(table, address, position);
  }

  Comparison result;

 private:
  // Tables that were written by hand can lose count. Then they have the return address below the stack
  // pointer, or elsewhere than where x86's `ret` takes it.
  bool is_impossible(CfiTable& table, uint64_t address, CodePosition position) {
    const Cpu& cpu = code_.cpu;
    const std::optional<CfiRow> row = table.row_at(cpu, address);
    if (!row || row->rule.kind != UnwindRule::Kind::kCall || row->rule.cfa.base != cpu.sp) return false;
    const Location& return_address = row->rule.return_address;
    if (return_address.base != Location::kCfa) return false;
    const int64_t height = int64_t{row->rule.cfa.offset} + return_address.offset;
    const bool pops_it = cpu.link == kNoSlot && position == CodePosition::kInterrupted &&
                         code_.at(address).flow == Flow::kReturn;
    return pops_it ? height != 0 : height < 0;
  }

  void compare(CfiTable& table, uint64_t address, CodePosition position) {
    const std::optional<CfiRow> row = table.row_at(code_.cpu, address);
    if (!row || row->rule.kind != UnwindRule::Kind::kCall) return;
    const UnwindRule inferred = inference_.rule_at(address, position);
    const Verdict verdict = judge(code_, inferred, row->rule, position);
    Tally& tally = position == CodePosition::kInCall ? result.calls : result.instructions;
    ++tally.by_verdict[static_cast<size_t>(verdict)];
    if (report_) report_({address, position, verdict, inferred, row->rule});
  }

  Code code_;
  RuleInference inference_;
  std::map<uint64_t, char> kinds_;
  const std::function<void(const Finding&)>& report_;
};

}  // namespace

uint64_t Tally::total() const { return std::accumulate(by_verdict.begin(), by_verdict.end(), uint64_t{0}); }

double Tally::percent(Verdict verdict) const {
  return 100.0 * static_cast<double>(by_verdict[static_cast<size_t>(verdict)]) / static_cast<double>(total());
}

Comparison compare_rules(const ElfFile& binary, const ElfFile& tables, uint32_t one_in,
                         const std::function<void(const Finding&)>& report) {
  Comparer comparer(binary, tables, report);
  std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (const auto source : {CfiTable::Source::kEhFrame, CfiTable::Source::kDebugFrame}) {
    CfiTable table(source == CfiTable::Source::kEhFrame ? binary : tables, source, SIZE_MAX);
    for (const AddressRange function : table.functions()) {
      if (random() % one_in == 0) comparer.compare_function(table, function);
    }
  }
  return comparer.result;
}

}  // namespace opaline
