#include "libcollect/kernel/recorded_kernel.h"

#include "libcollect/kernel/live_kernel.h"
#include "libutil/text.h"

namespace opaline {

void RecordedKernel::add_core(const MapRecord& map) {
  // The name ends in a symbol, whose address is in the offset.
  db::Image image{db::ImageKind::kKernel,
                  std::string(kPerfKernelName),
                  to_hex(map.build_id),
                  {},
                  std::string(map.path.substr(kPerfKernelName.size()))};
  if (image.identity.empty() && is_this_boot_) image.identity = running_kernel_id();
  if (map.offset == 0) image.identity.clear();  // addresses were hidden
  const uint64_t end = map.start + map.size > map.start ? map.start + map.size : UINT64_MAX;
  core_ = {map.start, end, map.offset, 0, nullptr, std::make_shared<CodeImage>(std::move(image))};
}

void RecordedKernel::on_record(const Record& record) {
  if (const auto* const map = std::get_if<MapRecord>(&record.body)) {
    if (map->path.starts_with(kPerfKernelName)) return add_core(*map);
    // perf starts the mapping at the module's code, also where stubs come before that.
    db::Image image{
        db::ImageKind::kModule, std::string(map->path), to_hex(map->build_id), {{0, 0, map->size}}};
    others_.map(
        {map->start, map->start + map->size, 0, 0, nullptr, std::make_shared<CodeImage>(std::move(image))});
  } else if (const auto* const code = std::get_if<KernelCodeRecord>(&record.body)) {
    others_.map({code->start, code->start + code->size, 0, 0, nullptr,
                 code->is_removed ? unknown_ : make_generated_image(std::string(code->name), code->size)});
  }
}

StackFrame RecordedKernel::locate(uint64_t address, uint64_t /*round*/) {
  if (const Mapping* const other = others_.find(address); other != nullptr && other->image != unknown_) {
    return {other->image.get(), address - other->start};
  }
  if (address < core_.start || address >= core_.end) return {unknown_.get(), 0};
  return {core_.image.get(), std::min<uint64_t>(address - core_.offset, UINT32_MAX)};
}

std::vector<NamedRange> RecordedKernel::functions_at(const CodeImage& image,
                                                     std::span<const uint64_t> offsets) {
  const db::Image& description = image.description;
  if (description.kind != db::ImageKind::kKernel || description.identity.empty() ||
      description.identity != running_kernel_id())
    return {};
  const uint64_t origin = find_kernel_symbol(open_kallsyms().get(), description.origin);
  if (origin == 0) return {};
  if (!symbols_) symbols_ = load_running_symbols(origin, false);
  return symbols_->functions_from(origin, "", offsets);
}

}  // namespace opaline
