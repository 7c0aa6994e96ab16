#include "daemon/waits.h"

#include <algorithm>

namespace opaline {

uint64_t Waits::to_units(int64_t nanoseconds) {
  // What does not fill a unit goes to whoever fills it, which is fair on average.
  remainder_ += nanoseconds;
  const int64_t units = std::max<int64_t>(remainder_ / unit_, 0);
  remainder_ -= units * unit_;
  return static_cast<uint64_t>(units);
}

void Waits::pay(Wait& wait) {
  if (const uint64_t units = wait.due == 0 ? 0 : to_units(std::exchange(wait.due, 0)); units != 0)
    slice_.count(slice_.thread_id(wait.version, [&] { return wait.thread; }), db::kNone, wait.stack,
                 {units, 0});
}

bool Waits::begin_again(const Task& task, int64_t time, std::span<const uint64_t> chain) {
  Wait& wait = waits_[task.tid];
  wait.since = time;
  return wait.version == task.version && wait.epoch == epoch_ && !chain.empty() &&
         std::ranges::equal(chain, wait.chain);
}

void Waits::begin(const Task& task, int64_t time, std::span<const uint64_t> chain,
                  std::span<const StackFrame> stack) {
  Wait& wait = waits_[task.tid];
  pay(wait);
  if (std::exchange(wait.version, task.version) != task.version) wait.thread = task.describe();
  wait.since = time;
  wait.epoch = epoch_;
  wait.chain.assign(chain.begin(), chain.end());
  wait.stack.assign(stack.begin(), stack.end());
  const auto is_unused = [&](const ImagePointer& image) {
    return std::ranges::count(stack, image.get(), &StackFrame::image) == 0;
  };
  std::erase_if(wait.images, is_unused);
  for (const StackFrame& frame : stack) {
    if (std::ranges::count(wait.images, frame.image, &ImagePointer::get) == 0)
      wait.images.push_back(frame.image->shared_from_this());
  }
}

void Waits::on_switch(uint32_t tid, int64_t time, const SwitchRecord& change) {
  if (change.is_out && (!change.is_preempted || counts_preemption_)) return;
  const auto found = waits_.find(tid);
  if (found == waits_.end()) return;
  const int64_t since = std::exchange(found.value().since, 0);
  if (since != 0 && !change.is_out) found.value().due += time - since;
}

void Waits::abandon() {
  for (auto entry = waits_.begin(); entry != waits_.end(); ++entry) entry.value().since = 0;
}

void Waits::settle(int64_t now) {
  for (auto entry = waits_.begin(); entry != waits_.end();) {
    Wait& wait = entry.value();
    if (wait.since != 0) wait.due += now - std::exchange(wait.since, now);
    pay(wait);
    entry = wait.since == 0 ? waits_.erase(entry) : std::next(entry);
  }
}

}  // namespace opaline
