#include "libpp/sources/named_stacks.h"

#include "libdb/session.h"
#include "libimage/debug/function_bounds.h"
#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline {

db::Segment imported_segment(const std::string& source, db::Event event, db::Tables tables,
                             std::vector<db::Count> counts) {
  if (event.period == 0 && !counts.empty()) {
    const uint64_t period = counts.front().amount.weight / counts.front().amount.samples;
    const auto has_that_period = [&](const db::Count& count) {
      return count.amount.weight % count.amount.samples == 0 &&
             count.amount.weight / count.amount.samples == period;
    };
    if (std::ranges::all_of(counts, has_that_period)) {
      event.period = period;
      for (db::Count& count : counts) count.amount.weight = 0;
    }
  }
  return {{db::random_id(),
           event,
           {.cpu = "not recorded"},
           "imported from " + source,
           db::StackMode::kKernelChain},
          {.tables = std::move(tables), .counts = std::move(counts), .ends_run = true}};
}

void add_names_from_files(db::Tables& tables, ImageFinder& finder) {
  const auto offsets = tables.offsets_by_image();
  for (uint32_t image = 0; image < tables.images.size(); ++image) {
    const ImageFiles files = finder.find(tables.images[image]).files;
    if (!files.debug) continue;
    tables.images[image].segments = files.segments;
    for (NamedRange& function : FunctionBounds().functions_at(files, offsets[image])) {
      tables.symbols.push_back({image, function.start, function.size, std::move(function.name)});
    }
  }
}

uint32_t NamedTables::frame(uint32_t image, std::string_view name) {
  return frames_.intern({image, names_.intern(name.find('\0') == std::string_view::npos ? std::string(name)
                                                                                        : printable(name))});
}

uint32_t NamedTables::node(uint32_t parent, uint32_t frame) {
  if (std::max({nodes_.size(), frames_.size(), threads_.size()}) + 2 >= db::kMaxTableEntries)
    throw Error("cannot import " + source_,
                sformat("it has more than {} distinct frames in its stacks", db::kMaxTableEntries),
                "split it");
  return nodes_.intern({parent, frame});
}

db::Segment NamedTables::segment(const db::Event& event, std::vector<db::Count> counts) const {
  db::Segment segment = imported_segment(
      source_, event, {images_.values(), threads_.values(), frames_.values(), nodes_.values(), {}},
      std::move(counts));
  for (const db::Frame& place : frames_.values()) {
    if (const std::string& name = names_[static_cast<uint32_t>(place.offset)]; !name.empty())
      segment.total.tables.symbols.push_back({place.image, place.offset, 1, name});
  }
  return segment;
}

}  // namespace opaline
