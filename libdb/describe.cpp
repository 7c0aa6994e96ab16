#include "libdb/describe.h"

#include "libutil/text.h"

namespace opaline::db {

std::string describe_rate(const Event& event) {
  if (event.is_duration) return sformat("{} in units of {} ns", event.name, event.period);
  const std::string name =
      event.core_type.empty() ? event.name : sformat("{} on {}", event.name, event.core_type);
  if (event.frequency != 0) return sformat("{} at {} Hz", name, event.frequency);
  return sformat("{} every {} {}", name, event.period, event.counts_nanoseconds ? "ns" : "events");
}

std::vector<std::string> describe_losses(const Event& event, const Statistics& statistics,
                                         uint64_t samples_kept) {
  std::vector<std::string> lines;
  const auto taken = static_cast<double>(samples_kept + statistics.lost());
  const auto add_loss = [&](uint64_t count, std::string_view reason) {
    if (count == 0) return;
    if (event.is_duration)
      return lines.push_back(sformat("{} of {}, whose time counts as {}, lost {}", counted(count, "record"),
                                     event.name, kLostImage, reason));
    lines.push_back(sformat("{} of {} ({:.1f}%) lost {}", counted(count, "sample"), event.name,
                            100 * static_cast<double>(count) / taken, reason));
  };
  add_loss(statistics.lost_buffer_full,
           "because the kernel's buffer was full; raise --buffer-size, or sample less often");
  add_loss(statistics.lost_by_hardware, "by the CPU's sampling hardware; sample less often");

  if (statistics.throttles != 0 || event.requested_frequency > event.frequency) {
    const uint64_t requested = event.counts_nanoseconds && event.frequency == 0 && event.period != 0
                                   ? 1'000'000'000 / event.period
                                   : event.requested_frequency;
    std::string line =
        statistics.throttles != 0
            ? sformat("the kernel throttled {} {}", event.name, counted(statistics.throttles, "time"))
            : sformat("the kernel limited {} to {} Hz", event.name, event.frequency);
    if (requested != 0) append_format(line, ", requested {} Hz", requested);
    if (statistics.running_ns != 0) {
      append_format(line, ", achieved {:.0f} Hz",
                    static_cast<double>(statistics.taken) * 1e9 / static_cast<double>(statistics.running_ns));
    }
    lines.push_back(line + "; sample less often, or raise kernel.perf_event_max_sample_rate");
  }
  if (statistics.mapping_gaps != 0) {
    lines.push_back(
        sformat("records of new programs were missed {}, so the samples of those moments count as {}; "
                "let the collector have more CPU time",
                counted(statistics.mapping_gaps, "time"), kUnknownImage));
  }
  return lines;
}

}  // namespace opaline::db
