#include "libevents/sampling_plan.h"

#include <sys/utsname.h>

#include <algorithm>
#include <cerrno>

#include "libimage/cpu.h"
#include "libutil/clock.h"
#include "libutil/text.h"

namespace opaline {
namespace {

constexpr size_t kMostEvents = 24;
constexpr uint64_t kShortestClockPeriod = 10'000;  // the kernel silently rounds up to this

class Planner {
 public:
  Planner(const SamplingRequest& request, const std::vector<EventScope>& scopes, const Notify& notify)
      : request_(request), scopes_(scopes), notify_(notify), frequency_(request.frequency) {
    plan_.level = probe_kernel_level(scopes.front());
    plan_.stacks = request.stacks;
  }

  SamplingPlan run() {
    if (request_.events.size() > kMostEvents)
      throw Error("too many events", sformat("the limit is {}", kMostEvents), "record twice");
    limit_frequency();
    choose_stack_mode();
    for (const EventSpec& spec : request_.events) add(spec);
    if (request_.events.empty() && try_add({.name = "cycles"}) != 0) {
      add({.name = "cpu-clock"});
      plan_.events.back().description.description += "; the default where there is no cycle counter";
    }
    explain_hidden_kernel();
    // A tally takes a counter of its own, and hardware has few.
    const auto is_hardware = [](const PlannedEvent& event) { return event.attr.type != PERF_TYPE_SOFTWARE; };
    if (std::ranges::count_if(plan_.events, is_hardware) > 1) {
      for (PlannedEvent& event : plan_.events) event.can_tally &= !is_hardware(event);
    }
    return std::move(plan_);
  }

 private:
  void limit_frequency() {
    const auto limit = parse_number<uint64_t>(read_setting("/proc/sys/kernel/perf_event_max_sample_rate"));
    frequency_ = std::min(
        {frequency_, std::max<uint64_t>(1, limit.value_or(frequency_)), kSecond / kShortestClockPeriod});
    const bool is_used =
        request_.events.empty() || std::ranges::count(request_.events, 0U, &EventSpec::period) != 0;
    if (frequency_ < request_.frequency && is_used) {
      notify_(sformat("sampling at {} Hz, not {} Hz: that is the limit in kernel.perf_event_max_sample_rate",
                      frequency_, request_.frequency));
    }
  }

  void choose_stack_mode() {
    if (plan_.stacks != db::StackMode::kUnwound) return;
    utsname system{};
    uname(&system);
    const Cpu* const cpu = find_cpu(
        system.machine, std::string_view(system.machine).find("64") != std::string_view::npos ? 8 : 4);
    register_mask_ = cpu == nullptr ? 0 : cpu->sample_mask();
    perf_event_attr attr = tracking_attr(plan_.level);
    ask_for_stacks(attr);
    if (cpu != nullptr && open_perf_event(attr, scopes_.front())) return;
    plan_.stacks = db::StackMode::kKernelChain;
    notify_(sformat("stacks come from the kernel's own chains, which need frame pointers: {}",
                    cpu == nullptr ? sformat("there is no unwinder for {}", system.machine)
                                   : "this kernel cannot copy user stacks"));
  }

  void ask_for_stacks(perf_event_attr& attr) const {
    if (plan_.stacks != db::StackMode::kFlat) attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
    attr.exclude_callchain_kernel = attr.exclude_kernel;  // newer kernels want the privilege even so
    if (plan_.stacks != db::StackMode::kUnwound) return;
    attr.sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr.exclude_callchain_user = 1;
    attr.sample_regs_user = register_mask_;
    attr.sample_stack_user = request_.stack_size / 8 * 8;
  }

  [[nodiscard]] PlannedEvent describe(const EventSpec& spec) const {
    const EventCode code = resolve_event(spec);
    if (code.is_clock() && spec.period != 0 && spec.period < kShortestClockPeriod) {
      throw Error(sformat("cannot sample {} every {} ns", spec.name, spec.period),
                  "the kernel's timer cannot run that fast",
                  sformat("use a count of at least {}", kShortestClockPeriod));
    }
    PlannedEvent event{{.name = spec.name,
                        .description = code.description,
                        .period = spec.period,
                        .unit_mask = parse_integer(spec.unit_mask).value_or(0),
                        .counts_nanoseconds = code.is_clock(),
                        .kernel = spec.kernel,
                        .user = spec.user},
                       code.attr,
                       // A clock counts on in the modes that it does not sample.
                       !code.is_clock() || (spec.kernel && spec.user)};
    db::Event& description = event.description;
    if (!spec.unit_mask.empty() && !parse_integer(spec.unit_mask)) description.name += ":" + spec.unit_mask;
    if (spec.period == 0) {
      description.frequency = frequency_;
      description.requested_frequency = request_.frequency;
      if (code.is_clock()) description.period = kSecond / frequency_;
    }
    perf_event_attr& attr = event.attr;
    attr.freq = description.period == 0;
    attr.sample_period = description.period == 0 ? frequency_ : description.period;
    attr.sample_type = PERF_SAMPLE_IP | (description.period == 0 ? uint64_t{PERF_SAMPLE_PERIOD} : 0);
    attr.exclude_kernel = attr.exclude_hv = !spec.kernel;
    attr.exclude_user = !spec.user;
    attr.exclude_guest = attr.exclude_host = 0;  // many PMUs refuse either
    apply_common_settings(attr, plan_.level);
    ask_for_stacks(attr);
    return event;
  }

  [[nodiscard]] int try_open(const perf_event_attr& attr) const {
    for (const EventScope& scope : scopes_) {
      if (!open_perf_event(attr, scope)) return errno;
    }
    return 0;
  }

  // Returns an `errno` value.
  int try_add(const EventSpec& spec) {
    PlannedEvent event = describe(spec);
    int code = try_open(event.attr);
    if ((code == EACCES || code == EPERM) && spec.kernel && spec.user) {
      event.attr.exclude_kernel = event.attr.exclude_hv = event.attr.exclude_callchain_kernel = 1;
      event.description.kernel = false;
      code = try_open(event.attr);
      is_kernel_hidden_ |= code == 0;
    }
    if (code == 0) plan_.events.push_back(std::move(event));
    return code;
  }

  void add(const EventSpec& spec) {
    const int code = try_add(spec);
    if (code == EACCES && !spec.user)
      throw Error("cannot sample the kernel", paranoid_cause(), kKernelRemedy);
    if (code != 0) throw explain_open_failure(code, spec.name, scopes_.front());
    if (std::ranges::count(plan_.events, plan_.events.back().description, &PlannedEvent::description) > 1) {
      throw Error("cannot sample " + spec.name, "it is given twice", "give each event once");
    }
  }

  void explain_hidden_kernel() const {
    if (is_kernel_hidden_)
      notify_(
          sformat("sampling user space only: {}; for the kernel too, {}", paranoid_cause(), kKernelRemedy));
  }

  static std::string paranoid_cause() {
    return "kernel.perf_event_paranoid is " + read_setting("/proc/sys/kernel/perf_event_paranoid");
  }
  static constexpr const char* kKernelRemedy = "run as root or set it to 1";

  const SamplingRequest& request_;
  const std::vector<EventScope>& scopes_;
  const Notify& notify_;
  uint64_t frequency_;
  uint64_t register_mask_ = 0;
  bool is_kernel_hidden_ = false;
  SamplingPlan plan_;
};

}  // namespace

SamplingPlan plan_sampling(const SamplingRequest& request, const std::vector<EventScope>& scopes,
                           const Notify& notify) {
  return Planner(request, scopes, notify).run();
}

}  // namespace opaline
