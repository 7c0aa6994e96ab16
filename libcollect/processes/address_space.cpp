#include "libcollect/processes/address_space.h"

#include <algorithm>

namespace opaline {

void AddressSpace::map(Mapping mapping) {
  if (mapping.end <= mapping.start) return;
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
  if (first != last && first->start < mapping.start) pieces.emplace_back(*first).end = mapping.start;
  const uint64_t end = pieces.emplace_back(std::move(mapping)).end;
  if (first != last && (last - 1)->end > end) {
    Mapping& rest = pieces.emplace_back(*(last - 1));
    rest.offset += end - rest.start;
    rest.start = end;
  }
  all.insert(all.erase(first, last), std::make_move_iterator(pieces.begin()),
             std::make_move_iterator(pieces.end()));
}

Mapping* AddressSpace::find(uint64_t address) const {
  if (!mappings_) return nullptr;
  const auto found = std::ranges::upper_bound(*mappings_, address, {}, &Mapping::end);
  return found != mappings_->end() && found->start <= address ? &*found : nullptr;
}

}  // namespace opaline
