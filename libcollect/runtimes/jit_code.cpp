#include "libcollect/runtimes/jit_code.h"

#include "libdb/generated_code.h"
#include "libdb/session.h"
#include "libutil/clock.h"
#include "libutil/text.h"

namespace opaline {
namespace {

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

void JitCode::read_files(uint64_t round) {
  // Most runtimes write no file, and one look for each slice will do until there is one.
  const bool is_silent = this_read_ != 0 && !dump_ && !(map_ && map_->was_found());
  if ((std::exchange(round_, round) == round || is_silent) && round != 0) return;
  previous_read_ = std::exchange(this_read_, monotonic_now());
  if (dump_) {
    dump_->read_new([this](JitFunction function, uint64_t origin) { add(std::move(function), origin); });
  } else if (map_) {
    map_->read_new([this](JitFunction function) { add(std::move(function)); });
  }
}

const JitFunction* JitCode::function_in(uint64_t start, uint64_t end) const {
  auto after = functions_.lower_bound(end);
  if (after == functions_.begin()) return nullptr;
  const JitFunction& function = (--after)->second;
  return function.start + function.size > start ? &function : nullptr;
}

void JitCode::add(JitFunction function, uint64_t origin) {
  if (function.size == 0 || function.start + function.size < function.start) return;
  if (function.time == 0) {
    const JitFunction* const old = function_in(function.start, function.start + function.size);
    if (old != nullptr && old->start == function.start && old->size == function.size &&
        old->name == function.name)
      return;
    if (old == nullptr && origin == 0) return apply(std::move(function));
    // All that is known is that it replaced the old code at some time between two reads.
    apply({function.start, function.size, previous_read_, {}});
    function.time = this_read_;
  }
  if (memory_ > memory_limit_) return apply({function.start, function.size, function.time, {}});
  memory_ += memory_of(function);
  waiting_.emplace_back(std::move(function), origin);
}

void JitCode::apply_until(int64_t time) {
  for (; !waiting_.empty() && waiting_.front().first.time <= time; waiting_.pop_front()) {
    auto& [function, origin] = waiting_.front();
    memory_ -= memory_of(function);
    if (const auto moved = functions_.find(origin); moved != functions_.end())
      function.name = moved->second.name;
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
    return 0;
  const auto [entry, is_new] = sites_.try_emplace(address);
  Site& site = entry->second;
  if (!site.is_open) {
    if (site.offset + db::kNextCodeVersion < site.offset) return 0;
    site = {.offset = is_new ? first_version_ + address : site.offset + db::kNextCodeVersion,
            .first_sample = time,
            .is_open = true};
  }
  site.last_sample = time;
  if (std::exchange(site.listed_in, slice_) != slice_) {
    const JitFunction* const function = function_in(address, address + 1);
    if (function != nullptr && !function->name.empty()) names_[site.offset] = function->name;
  }
  return site.offset;
}

// Over weeks a runtime uses ever new addresses. Sites that still wait for a name stay.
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
  for (auto& [offset, name] : std::exchange(names_, {})) names.push_back({offset, 1, std::move(name)});
  if (sites_.size() * kEntrySize > memory_limit_ / 8 * 7) forget_idle_sites();
  ++slice_;
  return names;
}

}  // namespace opaline
