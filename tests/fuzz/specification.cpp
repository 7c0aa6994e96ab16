// libFuzzer target: any bytes as the words of a specification, with its times and its SQL, and as events.
#include "libevents/naming/event_spec.h"
#include "libpp/fleet/fleet_filter.h"
#include "libutil/clock.h"
#include "libutil/error.h"
#include "libutil/text.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace opaline;
  const auto attempt = [](const auto& work) {
    try {
      work();
    } catch (const Error&) {
      // A refusal is the right answer to most inputs.
    }
  };
  std::vector<std::string> words;
  for (std::string_view rest(data, size); !rest.empty();) words.emplace_back(take_field(rest, '\n'));
  attempt([&] { split_comparison(words); });
  attempt([&] { std::ignore = parse_specification(words).period(20'000 * kDay); });
  attempt([&] { sample_condition(parse_specification(words)) + run_condition(parse_specification(words)); });
  std::vector<EventSpec> events;
  for (const EventUse use : {EventUse::kSampling, EventUse::kCounting})
    attempt([&] { parse_event_list({data, size}, use, events); });
  return 0;
}
