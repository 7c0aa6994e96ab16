#include "libpp/named_stacks.h"

#include "libdb/session.h"
#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline {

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
  db::Segment segment{{db::random_id(),
                       event,
                       {.cpu = "not recorded"},
                       "imported from " + source_,
                       db::StackMode::kKernelChain},
                      {.tables = {images_.values(), threads_.values(), frames_.values(), nodes_.values(), {}},
                       .counts = std::move(counts),
                       .ends_run = true}};
  for (const db::Frame& place : frames_.values()) {
    if (const std::string& name = names_[static_cast<uint32_t>(place.offset)]; !name.empty())
      segment.total.tables.symbols.push_back({place.image, place.offset, 1, name});
  }
  return segment;
}

}  // namespace opaline
