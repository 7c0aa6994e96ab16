#include "libcollect/runtimes/jit_code.h"

#include "libdb/generated_code.h"
#include "libdb/session.h"
#include "libutil/clock.h"
#include "libutil/text.h"

namespace opaline {
namespace {

constexpr uint64_t kNamelessSite = 0;
constexpr size_t kEntrySize = 96;

size_t memory_of(const JitFunction& function) { return kEntrySize + function.name.size(); }

}  // namespace

JitCode::JitCode(uint32_t pid, std::optional<PerfMapFile> map, size_t memory_limit)
    : image_(std::make_shared<CodeImage>(db::Image{db::ImageKind::kAnonymous,
                                                   sformat("anon (tgid:{})", pid),
                                                   sformat("run-{:016x}", db::random_id()),
                                                   {}})),
      map_(std::move(map)),
      memory_limit_(memory_limit) {}

void JitCode::read_files() {
  read_in_round_.reset();
  read_new_functions();
}

void JitCode::read_files_once_in(uint64_t round) {
  if (read_in_round_ == round) return;
  read_in_round_ = round;
  // Most runtimes write no file. Until there is one, the look at the end of each slice is enough.
  const bool has_file = dump_ || (map_ && map_->was_found());
  if (has_file || this_read_ == kUndated) read_new_functions();
}

void JitCode::read_new_functions() {
  previous_read_ = this_read_;
  this_read_ = monotonic_now();
  const auto visit = [this](JitFunction function) { add(std::move(function)); };
  if (dump_) {
    dump_->read_new(visit);
  } else if (map_) {
    map_->read_new(visit);
  }
}

const JitFunction* JitCode::function_in(uint64_t start, uint64_t end) const {
  const auto after = functions_.lower_bound(end);
  if (after == functions_.begin()) return nullptr;
  const JitFunction& function = std::prev(after)->second;
  return function.start + function.size > start ? &function : nullptr;
}

void JitCode::add(JitFunction function) {
  if (function.size == 0 || function.start + function.size < function.start) return;
  if (function.time == kUndated) {
    const JitFunction* const old = function_in(function.start, function.start + function.size);
    if (old != nullptr && old->start == function.start && old->size == function.size &&
        old->name == function.name)
      return;
    if (old == nullptr && !function.moved_from) return apply(std::move(function));
    // All that is known is that it replaced the old code at some time between two reads.
    apply({function.start, function.size, previous_read_, {}});
    function.time = this_read_;
  }
  if (memory_ > memory_limit_) return apply({function.start, function.size, function.time, {}});
  memory_ += memory_of(function);
  waiting_.push_back(std::move(function));
}

void JitCode::apply_until(int64_t time) {
  while (!waiting_.empty() && waiting_.front().time <= time) {
    JitFunction function = std::move(waiting_.front());
    waiting_.pop_front();
    memory_ -= memory_of(function);
    const auto original = function.moved_from ? functions_.find(*function.moved_from) : functions_.end();
    if (original != functions_.end()) function.name = original->second.name;
    apply(std::move(function));
  }
}

void JitCode::apply(JitFunction function) {
  const uint64_t end = function.start + function.size;
  while (const JitFunction* const old = function_in(function.start, end)) {
    memory_ -= memory_of(*old);
    functions_.erase(functions_.find(old->start));
  }
  for (auto entry = sites_.lower_bound(function.start); entry != sites_.end() && entry->first < end;
       ++entry) {
    Site& site = entry->second;
    if (!site.is_open) continue;
    site.is_open = function.time <= site.first_sample;
    // A site that had samples both before and after the change can have neither name.
    if (function.time <= site.last_sample) names_[site.offset] = site.is_open ? function.name : "";
  }
  if (memory_ > memory_limit_) return;
  memory_ += memory_of(function);
  functions_.emplace(function.start, std::move(function));
}

uint64_t JitCode::site_at(uint64_t address, int64_t time) {
  apply_until(time);
  if (address >= db::kNextCodeVersion ||
      (sites_.size() * kEntrySize > memory_limit_ && !sites_.contains(address)))
    return kNamelessSite;
  const auto [entry, is_new] = sites_.try_emplace(address);
  Site& site = entry->second;
  if (!site.is_open) {
    if (site.offset + db::kNextCodeVersion < site.offset) return kNamelessSite;
    site = {.offset = is_new ? first_version_ + address : site.offset + db::kNextCodeVersion,
            .first_sample = time,
            .is_open = true};
  }
  site.last_sample = time;
  if (site.listed_in != slice_) {
    site.listed_in = slice_;
    const JitFunction* const function = function_in(address, address + 1);
    if (function != nullptr && !function->name.empty()) names_[site.offset] = function->name;
  }
  return site.offset;
}

// Over weeks a runtime keeps using new addresses, so old sites must go. Those that have no name yet stay.
void JitCode::forget_idle_sites() {
  constexpr uint32_t kIdleSlices = 3;
  std::erase_if(sites_, [&](const auto& entry) {
    const auto& [address, site] = entry;
    const uint64_t next_version = site.offset - address + db::kNextCodeVersion;
    if (next_version == 0 || site.listed_in + kIdleSlices > slice_ ||
        function_in(address, address + 1) == nullptr)
      return false;
    first_version_ = std::max(first_version_, next_version);
    return true;
  });
}

std::vector<NamedRange> JitCode::take_names(int64_t now) {
  apply_until(now);
  std::vector<NamedRange> names;
  for (auto& [offset, name] : names_) names.push_back({offset, 1, std::move(name)});
  names_.clear();
  if (sites_.size() * kEntrySize > memory_limit_ / 8 * 7) forget_idle_sites();
  ++slice_;
  return names;
}

}  // namespace opaline
