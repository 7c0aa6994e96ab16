#include "daemon/unsampled.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace opaline {

void UnsampledLedger::note_task(db::Thread thread, uint64_t counted, uint64_t sampled) {
  constexpr size_t kMostPrograms = 4096;
  constexpr size_t kMostCharges = 1 << 14;
  const auto remainder = static_cast<int64_t>(counted - sampled);
  // A task that its samples cover to within 2% needs no correction.
  if (static_cast<uint64_t>(std::abs(remainder)) <= counted / 50) return;
  if (balances_.size() >= kMostPrograms) balances_.erase(balances_.begin());  // less than one sample
  int64_t& balance = balances_[thread.application] += remainder;
  if (period_ == 0 || balance < static_cast<int64_t>(period_) || due_.size() >= kMostCharges) return;
  const uint64_t samples = static_cast<uint64_t>(balance) / period_;
  balance -= static_cast<int64_t>(samples * period_);
  due_.push_back({std::move(thread), {samples, 0}});
}

std::vector<UnsampledLedger::Charge> UnsampledLedger::settle() {
  for (auto& [thread, amount] : due_) {
    const uint64_t already_counted = std::min(lost_, amount.samples);
    lost_ -= already_counted;
    amount.samples -= already_counted;
    amount.weight = is_weighted_ ? amount.samples * period_ : 0;
  }
  std::erase_if(due_, [](const Charge& charge) { return charge.amount.samples == 0; });
  return std::exchange(due_, {});
}

}  // namespace opaline
