#include "libcollect/processes/address_space.h"

#include <algorithm>

namespace opaline {
namespace {

Mapping part_of(Mapping whole, uint64_t start, uint64_t end) {
  start = std::max(start, whole.start);
  whole.offset += start - whole.start;
  whole.start = start;
  whole.end = std::min(end, whole.end);
  return whole;
}

}  // namespace

void AddressSpace::map(Mapping mapping) {
  if (mapping.end <= mapping.start) return;
  std::vector<Mapping> copies;
  if (!mapping.file && mappings_) {
    auto old = std::ranges::upper_bound(*mappings_, mapping.start, {}, &Mapping::end);
    for (; old != mappings_->end() && old->start < mapping.end; ++old) {
      if (!old->file) continue;
      Mapping& copy = copies.emplace_back(part_of(*old, mapping.start, mapping.end));
      copy.may_be_copy = true;
    }
  }
  replace(std::move(mapping));
  for (Mapping& copy : copies) replace(std::move(copy));
}

void AddressSpace::replace(Mapping mapping) {
  if (mappings_.use_count() != 1) {
    mappings_ = std::make_shared<std::vector<Mapping>>(mappings_ ? *mappings_ : std::vector<Mapping>());
  }
  std::vector<Mapping>& all = *mappings_;
  const auto first = std::ranges::upper_bound(all, mapping.start, {}, &Mapping::end);
  const auto last = std::ranges::lower_bound(first, all.end(), mapping.end, {}, &Mapping::start);
  // JIT compilers change the permissions of their pages all the time.
  if (first != last && !first->file && !mapping.file && !mapping.image && first->start <= mapping.start &&
      first->end >= mapping.end)
    return;

  std::vector<Mapping> pieces;
  if (first != last && first->start < mapping.start) pieces.push_back(part_of(*first, 0, mapping.start));
  const uint64_t end = mapping.end;
  pieces.push_back(std::move(mapping));
  if (first != last && (last - 1)->end > end) pieces.push_back(part_of(*(last - 1), end, UINT64_MAX));
  all.insert(all.erase(first, last), std::make_move_iterator(pieces.begin()),
             std::make_move_iterator(pieces.end()));
}

Mapping* AddressSpace::find(uint64_t address) const {
  if (!mappings_) return nullptr;
  const auto found = std::ranges::upper_bound(*mappings_, address, {}, &Mapping::end);
  return found != mappings_->end() && found->start <= address ? &*found : nullptr;
}

}  // namespace opaline
