#include "libcollect/namer.h"

#include <algorithm>
#include <map>

#include "libcollect/idle_time.h"

namespace opaline {
namespace {

void look_up(CodeImage& image, std::span<const uint64_t> offsets, KernelCode& kernel) {
  constexpr size_t kMostNameless = 1 << 14;
  constexpr size_t kMostFunctions = 1 << 13;
  const db::ImageKind kind = image.description.kind;
  const bool is_kernel = kind == db::ImageKind::kKernel || kind == db::ImageKind::kModule;
  if (!image.files.debug && !is_kernel) return;

  std::vector<uint64_t> fresh;
  std::ranges::copy_if(offsets, std::back_inserter(fresh), [&](uint64_t offset) {
    return find_range(image.functions, offset) == nullptr && !image.nameless.contains(offset);
  });
  if (fresh.empty()) return;
  // Over months, a collector would come to hold every name of a large program.
  if (image.functions.size() > std::max(kMostFunctions, offsets.size())) {
    image.functions.clear();
    fresh.assign(offsets.begin(), offsets.end());
  }
  std::vector<NamedRange> found =
      image.files.debug ? image.files.functions_at(fresh) : kernel.functions_at(image, fresh);
  if (image.nameless.size() > kMostNameless) image.nameless.clear();
  for (const uint64_t offset : fresh) {
    if (find_range(found, offset) == nullptr) image.nameless.insert(offset);
  }
  std::ranges::move(found, std::back_inserter(image.functions));
  std::ranges::stable_sort(image.functions, {}, &NamedRange::start);
}

void add_symbols(PendingSlice& pending, const std::vector<std::vector<uint64_t>>& offsets_by_image) {
  for (uint32_t i = 0; i < pending.images.size(); ++i) {
    const NamedRange* last = nullptr;
    for (const uint64_t offset : offsets_by_image[i]) {
      const NamedRange* const function = find_range(pending.images[i]->functions, offset);
      if (function != nullptr && std::exchange(last, function) != function) {
        pending.slice.tables.symbols.push_back({i, function->start, function->size, function->name});
      }
    }
  }
}

}  // namespace

void add_names(std::span<PendingSlice> slices, KernelCode& kernel) {
  std::vector<std::vector<std::vector<uint64_t>>> offsets;  // by slice and image
  std::map<CodeImage*, std::vector<uint64_t>> together;
  for (PendingSlice& pending : slices) {
    kernel.prepare(pending);
    offsets.push_back(pending.slice.tables.offsets_by_image());
    for (size_t i = 0; i < pending.images.size(); ++i) {
      std::vector<uint64_t> merged;
      std::ranges::set_union(together[pending.images[i].get()], offsets.back()[i],
                             std::back_inserter(merged));
      together[pending.images[i].get()] = std::move(merged);
    }
  }
  for (const auto& [image, wanted] : together) look_up(*image, wanted, kernel);
  for (size_t i = 0; i < slices.size(); ++i) {
    add_symbols(slices[i], offsets[i]);
    sort_out_idle_time(slices[i]);
  }
}

}  // namespace opaline
