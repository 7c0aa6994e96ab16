#include "libpp/views/even_samples.h"

#include <algorithm>

namespace opaline {

void even_out_samples(Report& report) {
  // Sorted by function, since `SampleSharer` carries each row's rounding error over to the next row.
  struct Place {
    uint32_t function;
    uint32_t frame;
    uint32_t row;
    auto operator<=>(const Place&) const = default;
  };
  struct Weighted {
    db::Amount whole;
    std::vector<Place> places;
  };
  std::vector<Row>& rows = report.profile.rows;
  std::vector<Weighted> events(report.profile.events.size());
  for (uint32_t i = 0; i < rows.size(); ++i) {
    const Row& row = rows[i];
    if (row.amount.weight == 0) continue;
    Weighted& event = events[report.grouping.classes()[report.grouping.class_of(row)].event];
    event.whole += row.amount;
    event.places.push_back({report.function_of(row), report.profile.nodes[row.node].frame, i});
  }
  for (auto& [whole, places] : events) {
    std::ranges::sort(places);
    SampleSharer sharer(whole);
    for (const Place& place : places) rows[place.row].amount.samples = sharer.take(rows[place.row].amount);
  }
  std::erase_if(rows, [](const Row& row) { return row.amount.samples == 0; });
}

}  // namespace opaline
