#include "libcollect/stacks/frame_records.h"

#include <algorithm>

namespace opaline {
namespace {

bool keeps_record(const Cpu& cpu, const FrameRule& found) {
  if (found.go != GoRole::kNotGo) return found.go == GoRole::kFramed;
  const UnwindRule& rule = *found.rule;
  const Location beside_return{Location::kCfa, true, rule.return_address.offset - cpu.word_size};
  const auto saved = std::ranges::find(rule.saved, cpu.fp, &SavedRegister::slot);
  if (rule.return_address.base != Location::kCfa || saved == rule.saved.end() ||
      saved->location != beside_return)
    return false;
  // On x86-64, code that has another use for the register saves it in the same place.
  return cpu.link != kNoSlot || rule.cfa.base == cpu.fp;
}

struct RestOfChain {
  uint64_t first_record = 0;
  std::span<const uint64_t> return_addresses;
};

// Passes over the records of the frames that were walked. Nullopt if the chain disagrees with the copy.
std::optional<RestOfChain> rest_of_chain(const SampledState& sampled, const Cursor& last) {
  const Cpu& cpu = *last.cpu;
  // The last frame's own record can begin below its stack pointer, but never ends there.
  const auto was_walked = [&](uint64_t record) {
    return record + cpu.word_size >= sampled.stack.start && record + cpu.word_size < last.walked_to;
  };
  RestOfChain rest{sampled.cursor.registers.values[cpu.fp], sampled.chain.subspan(1)};
  while (was_walked(rest.first_record)) {
    const auto next = word_at(sampled.stack, rest.first_record, cpu);
    const auto return_address = word_at(sampled.stack, rest.first_record + cpu.word_size, cpu);
    // The kernel strips signatures from the upper bits.
    if (!next || !return_address || rest.return_addresses.empty() ||
        static_cast<uint32_t>(*return_address) != static_cast<uint32_t>(rest.return_addresses.front()))
      return std::nullopt;
    rest = {*next, rest.return_addresses.subspan(1)};
  }
  return rest;
}

bool add_callers(FrameWalker& walker, const RestOfChain& rest, const Cursor& last) {
  const Cpu& cpu = *last.cpu;
  CodePosition position = last.position;
  FrameRule found = walker.last_rule(cpu, position);
  if (found.go == GoRole::kNotGo &&
      (!last.registers.has(cpu.fp) || last.registers.values[cpu.fp] != rest.first_record))
    return false;
  for (const uint64_t return_address : rest.return_addresses) {
    const bool has_switched = is_switch(found.go);
    const bool has_tables = found.rule->kind == UnwindRule::Kind::kCall && !found.rule->is_inferred;
    if (!(has_switched || keeps_record(cpu, found)) || !walker.add_caller(cpu, return_address)) return false;
    // In a prologue, the record can still be the caller's.
    if (position == CodePosition::kInterrupted && !has_switched && !walker.last_frame_is_caller())
      return false;
    // When older Go moves a stack on AArch64, its records go on pointing into the old one.
    const bool may_be_stale = cpu.machine == EM_AARCH64 && found.go != GoRole::kNotGo;
    if (may_be_stale && !walker.last_frame_fits(cpu)) return false;
    position = CodePosition::kInCall;
    found = walker.last_rule(cpu, position);
    if (has_switched && found.go == GoRole::kNotGo) return false;
    if (found.rule->kind == UnwindRule::Kind::kOutermost) return true;
    if (found.go != GoRole::kNotGo || keeps_record(cpu, found)) continue;
    if (!has_tables || found.rule->kind == UnwindRule::Kind::kSignal || !walker.last_frame_follows_no_call())
      return false;
    walker.end_at_planted_root();
    return true;
  }
  return false;
}

}  // namespace

std::span<const uint64_t> callers_in_chain(const SampledState& sampled, const Cursor& last) {
  const auto rest = sampled.chain.empty() ? std::nullopt : rest_of_chain(sampled, last);
  return rest ? rest->return_addresses : std::span<const uint64_t>();
}

bool finish_by_frame_records(FrameWalker& walker, const SampledState& sampled, const Cursor& last) {
  const uint16_t machine = last.cpu->machine;
  if (sampled.chain.empty() || (machine != EM_X86_64 && machine != EM_AARCH64)) return false;
  const std::optional<RestOfChain> rest = rest_of_chain(sampled, last);
  const size_t walked = walker.frames().size();
  if (rest && add_callers(walker, *rest, last)) return true;
  walker.frames().resize(walked);
  return false;
}

}  // namespace opaline
