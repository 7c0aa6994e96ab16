#include "daemon/namer.h"

#include <algorithm>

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

}  // namespace

void add_names(PendingSlice& pending, KernelCode& kernel) {
  kernel.prepare(pending);
  db::Tables& tables = pending.slice.tables;
  const auto offsets_by_image = tables.offsets_by_image();
  for (uint32_t i = 0; i < pending.images.size(); ++i) {
    CodeImage& image = *pending.images[i];
    look_up(image, offsets_by_image[i], kernel);
    const NamedRange* last = nullptr;
    for (const uint64_t offset : offsets_by_image[i]) {
      const NamedRange* const function = find_range(image.functions, offset);
      if (function != nullptr && std::exchange(last, function) != function) {
        tables.symbols.push_back({i, function->start, function->size, function->name});
      }
    }
  }
}

}  // namespace opaline
