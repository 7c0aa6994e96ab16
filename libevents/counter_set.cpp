#include "libevents/counter_set.h"

#include <sys/ioctl.h>

#include <cerrno>

#include "libevents/event_names.h"
#include "libevents/machine.h"
#include "libutil/clock.h"
#include "libutil/text.h"

namespace opaline {
namespace {

using State = CounterValue::State;

bool is_unsupported(int code) {
  return code == ENOENT || code == EOPNOTSUPP || code == EINVAL || code == ENODEV;
}

// One scope's gain, from its kinds of core together.
CounterValue scaled(CounterValue value) {
  value.running_ns = std::min(value.running_ns, value.enabled_ns);
  if (value.running_ns == 0 && value.enabled_ns != 0) value.state = State::kNotCounted;
  if (value.running_ns != 0 && value.running_ns < value.enabled_ns) {
    value.count =
        static_cast<uint64_t>(static_cast<double>(value.count) * static_cast<double>(value.enabled_ns) /
                              static_cast<double>(value.running_ns));
  }
  return value;
}

}  // namespace

CounterValue& CounterValue::operator+=(const CounterValue& other) {
  *this = {count + other.count, enabled_ns + other.enabled_ns, running_ns + other.running_ns,
           std::max(age, other.age), std::max(state, other.state)};
  // A task that ran too briefly for its turn only lowers the share of time counted.
  if (state == State::kNotCounted && running_ns != 0) state = State::kCounted;
  return *this;
}

std::string CounterValue::describe_age() const {
  return sformat("RDMA counters came from the kernel's cache, and may be {} ms old", age / kMillisecond);
}

CounterSet::CounterSet(const CounterRequest& request, ReadPoint point, const Notify& notify)
    : separate_scopes_(request.separate_scopes), scopes_(request.scopes.size()) {
  for (const EventSpec& spec : request.specs) {
    is_device_counter(spec.name) ? add_devices(spec.name, point) : add_event(request, spec);
    if (events_.size() > kMostEvents || device_counters_.size() > kMostCounters)
      throw Error("too many events",
                  sformat("the limit is {}, and {} counters of devices", kMostEvents, kMostCounters),
                  "count twice");
  }
  for (size_t scope = 0; scope < scopes_; ++scope) {
    for (size_t first = 0, end = 0; first < events_.size(); first = end) {
      const uint32_t group = events_[first].spec.group;
      for (end = first + 1; end < events_.size() && group != 0 && events_[end].spec.group == group;) ++end;
      const std::span members = std::span(events_).subspan(first, end - first);
      // A task moves between kinds of core, and each has codes of its own.
      const bool by_cpu =
          request.scopes[scope].cpu < 0 && std::ranges::any_of(members, [](const Event& event) {
            return !event.codes.front().core_type.empty();
          });
      for (const int cpu : by_cpu ? online_cpus() : std::vector{request.scopes[scope].cpu})
        open_group(request, members, scope, cpu);
    }
  }
  explain(request, notify);
  if (!device_counters_.empty()) {
    std::vector<CounterValue> unused(counters_.size());
    read_devices(point, unused);
  }
  for (const Group& group : groups_) {
    if (!request.from_exec) ioctl(group.fds.front().get(), PERF_EVENT_IOC_ENABLE, 0);
  }
}

void CounterSet::add_event(const CounterRequest& request, const EventSpec& spec) {
  if (spec.is_duration())
    throw Error("cannot count " + spec.name, "it is measured by stack",
                sformat("use 'operf -e {}'", spec.name));
  events_.push_back({spec, resolve_event(spec), counters_.size()});
  if (!separate_scopes_) counters_.push_back({spec.text});
  for (size_t i = 0; separate_scopes_ && i < scopes_; ++i)
    counters_.push_back({spec.text, request.scopes[i]});
}

void CounterSet::add_devices(const std::string& pattern, ReadPoint point) {
  const size_t before = counters_.size();
  const std::string lower = to_lower(pattern);
  const std::string kind = lower.substr(0, lower.find('/') + 1);
  std::vector<std::string> names;
  for (const auto& [name, value] :
       devices_.read(point, [&](const std::string& part) { return part.starts_with(kind); })) {
    names.push_back(name);
    if (!matches_pattern(lower, to_lower(name))) continue;
    device_counters_.push_back(counters_.size());
    counters_.push_back({name});
    device_names_.insert(name);
  }
  if (counters_.size() != before) return;
  throw Error(sformat("unknown counter '{}'", pattern),
              names.empty() ? "this machine has no such device" : "no device has one of that name",
              suggest_names(pattern, names));
}

UniqueFd CounterSet::open_event(Event& event, perf_event_attr attr, const EventScope& scope, int leader) {
  UniqueFd fd = open_perf_event(attr, scope, leader);
  const bool may_narrow = attr.exclude_kernel == 0 && attr.exclude_user == 0 && scope.task != -1;
  if (fd || (errno != EACCES && errno != EPERM) || !may_narrow || event.codes.front().happens_in_kernel())
    return fd;
  attr.exclude_kernel = attr.exclude_hv = 1;
  fd = open_perf_event(attr, scope, leader);
  // A clock counts on in the kernel.
  for (size_t i = 0; fd && !event.codes.front().is_clock() && i < (separate_scopes_ ? scopes_ : 1); ++i)
    counters_[event.first_counter + i].is_user_only = true;
  return fd;
}

void CounterSet::open_group(const CounterRequest& request, std::span<Event> events, size_t scope, int cpu) {
  Group group{scope};
  EventScope place = request.scopes[scope];
  place.cpu = cpu;
  for (Event& event : events) {
    const auto code =
        std::ranges::find_if(event.codes, [&](const EventCode& one) { return cpu < 0 || one.covers(cpu); });
    if (code == event.codes.end()) continue;
    perf_event_attr attr = code->attr;
    attr.disabled = group.fds.empty();
    attr.enable_on_exec = request.from_exec && group.fds.empty();
    attr.inherit = request.inherit && place.task != -1;
    attr.precise_ip = 0;
    attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING |
                       (events.size() > 1 ? uint64_t{PERF_FORMAT_GROUP} : 0);
    UniqueFd fd = open_event(event, attr, place, group.fds.empty() ? -1 : group.fds.front().get());
    if (fd) {
      event.is_open = true;
      group.fds.push_back(std::move(fd));
      group.members.push_back(static_cast<size_t>(&event - events_.data()));
    } else if (const int refusal = errno; refusal == EACCES && code->happens_in_kernel() && place.task == 0) {
      throw explain_hidden_kernel("cannot count " + event.spec.name);
    } else if (is_unsupported(refusal)) {
      event.refusal = refusal;
    } else if (refusal != ESRCH) {
      throw explain_open_failure(refusal, event.spec.name, place);
    }
  }
  group.last.resize(2 + group.members.size());
  if (!group.fds.empty()) groups_.push_back(std::move(group));
}

void CounterSet::explain(const CounterRequest& request, const Notify& notify) {
  const auto is_counted = [](const Event& event) { return event.is_open && event.refusal == 0; };
  if (device_counters_.empty() && std::ranges::none_of(events_, is_counted)) {
    const Event& event = events_.front();
    throw explain_open_failure(event.refusal != 0                ? event.refusal
                               : request.scopes.front().task > 0 ? ESRCH
                                                                 : ENODEV,
                               event.spec.name, request.scopes.front());
  }
  for (const Event& event : events_) {
    if (const std::string notice = describe_uncovered(event.spec, event.codes); !notice.empty())
      notify(notice);
  }
  if (std::ranges::any_of(counters_, &Counter::is_user_only))
    notify(explain_hidden_kernel("counting user space only").what());
}

void CounterSet::read_events(std::span<CounterValue> values) {
  std::vector<CounterValue> sums(events_.size());
  std::vector<uint64_t> words;
  auto group = groups_.begin();
  for (size_t scope = 0; scope < scopes_; ++scope) {
    for (; group != groups_.end() && group->scope == scope; ++group) {
      // A group starts with its size; one event has its value first.
      words.assign(3 + group->members.size(), 0);
      const ssize_t size = ::read(group->fds.front().get(), words.data(), words.size() * sizeof(uint64_t));
      if (size == 3 * sizeof(uint64_t)) words[3] = words[0];
      words.erase(words.begin());
      if (size <= 0) words = group->last;
      for (size_t i = 0; i < group->members.size(); ++i) {
        CounterValue& sum = sums[group->members[i]];
        sum.enabled_ns = std::max(sum.enabled_ns, words[0] - group->last[0]);
        sum.running_ns += words[1] - group->last[1];
        sum.count += words[2 + i] - group->last[2 + i];
      }
      group->last = words;
    }
    for (size_t i = 0; i < events_.size(); ++i) {
      const Event& event = events_[i];
      CounterValue sum = std::exchange(sums[i], {});
      // Time on a kind of core without the event is no gap to make up for.
      if (event.codes.size() == 1 && !event.codes.front().core_type.empty()) sum.enabled_ns = sum.running_ns;
      if (event.refusal != 0 || !event.is_open) sum = {.state = State::kUnsupported};
      values[event.first_counter + (separate_scopes_ ? scope : 0)] += scaled(sum);
    }
  }
}

void CounterSet::read_devices(ReadPoint point, std::span<CounterValue> values) {
  const auto is_wanted = [&](const std::string& part) {
    const auto found = device_names_.lower_bound(part);
    return found != device_names_.end() && found->starts_with(part);
  };
  DeviceCounters::Values now = devices_.read(point, is_wanted);
  for (const size_t index : device_counters_) {
    const auto before = last_device_values_.find(counters_[index].name);
    const auto after = now.find(counters_[index].name);
    if (after == now.end()) {
      values[index].state = State::kGone;
    } else if (before == last_device_values_.end() || before->second.device != after->second.device ||
               before->second.value > after->second.value || after->second.is_saturated) {
      values[index].state = State::kReset;
    } else {
      values[index] = {.count = after->second.value - before->second.value,
                       .age = std::max(before->second.age, after->second.age)};
    }
  }
  last_device_values_ = std::move(now);
}

void CounterSet::read(ReadPoint point, std::span<CounterValue> values) {
  std::ranges::fill(values, CounterValue());
  read_events(values);
  if (!device_counters_.empty()) read_devices(point, values);
}

}  // namespace opaline
