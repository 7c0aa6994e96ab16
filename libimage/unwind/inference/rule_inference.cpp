#include "libimage/unwind/inference/rule_inference.h"

#include <algorithm>

namespace opaline {
namespace {

// In instructions. Unrolled ciphers run for some thousands before they return.
constexpr size_t kBudgetToReturn = 30'000;
constexpr size_t kBudgetFromStart = 60'000;

}  // namespace

std::unique_ptr<RuleInference> RuleInference::of(const ElfFile& file) {
  std::optional<Code> code = Code::of(file);
  return code ? std::make_unique<RuleInference>(std::move(*code)) : nullptr;
}

UnwindRule RuleInference::rule_at(uint64_t address, CodePosition position) {
  uint64_t instruction = 0;
  if (position == CodePosition::kInterrupted) {
    instruction = code_.with_mode(address);
  } else {
    const std::vector<uint64_t> calls = code_.calls_before(address + 1);
    if (calls.empty()) return {};
    if (ends_thread(address + 1)) return {UnwindRule::Kind::kOutermost};
    instruction = calls.front();
  }
  Budget to_return(kBudgetToReturn);
  Budget from_start(kBudgetFromStart);
  std::optional<UnwindRule> rule = from_return_.rule_at(instruction, to_return);
  if (!rule) rule = from_start_.rule_at(instruction, from_start);
  if (!rule) return {};
  rule->is_inferred = true;
  rule->find_plain_reach();
  return *rule;
}

bool RuleInference::ends_thread(uint64_t return_address) {
  const std::string_view code = code_.reader.bytes(return_address);
  return std::ranges::any_of(code_.set.thread_exits,
                             [&](std::string_view exit) { return code.starts_with(exit); });
}

RuleInference::Call RuleInference::call_before(uint64_t return_address) {
  Call call;
  for (const uint64_t address : code_.calls_before(return_address)) {
    const Instruction instruction = code_.at(address);
    if (instruction.flow == Flow::kIndirectCall) return {Call::Kind::kIndirect};
    call = {Call::Kind::kDirect, instruction.target};
  }
  return call;
}

bool RuleInference::follows_call(uint64_t return_address, std::optional<uint64_t> callee) {
  const auto [entry, is_new] = calls_.try_emplace(return_address);
  if (is_new) entry.value() = call_before(return_address);
  const Call call = entry->second;
  return call.kind == Call::Kind::kIndirect ||
         (call.kind == Call::Kind::kDirect && callees_.can_lead_to(call.target, callee));
}

bool RuleInference::is_start_code(uint64_t address, uint64_t entry, uint64_t size) {
  Budget budget(kBudgetToReturn);
  for (PathWalk walk = callees_.walk_from(entry, budget); !walk.is_done(); walk.advance()) {
    const uint64_t start = code_.without_mode(walk.path().address);
    if (address - start < walk.instruction().size) return true;
    if (start - code_.without_mode(entry) >= size) walk.end_path();
  }
  return false;
}

size_t RuleInference::memory() const {
  return code_.reader.memory() + callees_.memory() + from_return_.memory() + from_start_.memory() +
         calls_.bucket_count() * 32;
}

}  // namespace opaline
