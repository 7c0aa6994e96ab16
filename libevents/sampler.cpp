#include "libevents/sampler.h"

#include <fcntl.h>
#include <sys/epoll.h>

#include <algorithm>
#include <cerrno>

#include "libutil/clock.h"
#include "libutil/text.h"

namespace opaline {
namespace {

using Role = Stream::Role;

UniqueFd open_cgroup(const std::string& name) {
  if (name.empty()) return UniqueFd();
  for (const std::string& path : {sformat("{}/{}", cgroup_root(), name), name}) {
    if (access((path + "/cgroup.procs").c_str(), F_OK) != 0) continue;
    UniqueFd fd(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!fd) throw file_error("cannot open the cgroup " + path, errno);
    return fd;
  }
  throw Error("cannot profile the cgroup " + name, "there is no such cgroup",
              "give its path as in /proc/PID/cgroup, or its directory");
}

// Counts the same thing, and reports each child's total when it ends.
perf_event_attr tally_attr(perf_event_attr attr) {
  attr.sample_period = attr.sample_regs_user = attr.sample_stack_user = 0;
  attr.freq = 0;
  attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
  attr.inherit_stat = 1;
  return attr;
}

}  // namespace

Sampler::Sampler(Target target, const SamplingRequest& request, size_t buffer_size, size_t buffer_budget,
                 Notify notify)
    : target_(std::move(target)),
      notify_(std::move(notify)),
      cgroup_(open_cgroup(target_.cgroup)),
      plan_(plan_sampling(request, trial_scopes(), target_.kind != Target::Kind::kCommand, notify_)),
      epoll_(epoll_create1(EPOLL_CLOEXEC)) {
  for (const int cpu : target_.kind == Target::Kind::kSystem ? online_cpus() : present_cpus()) {
    std::ranges::move(streams_for(cpu), std::back_inserter(streams_));
  }
  if (target_.kind == Target::Kind::kProcesses) {
    attach();
  } else {
    for (const auto& stream : streams_) add_to(*stream, target_.kind == Target::Kind::kSystem ? -1 : 0);
    if (target_.kind == Target::Kind::kCommand) open_tallies(0);
  }
  std::erase_if(streams_, [](const auto& stream) { return stream->fds().empty(); });
  choose_ring_size(buffer_size, buffer_budget);
  map_rings();
}

bool Sampler::is_sampled(int cpu) const {
  return target_.cpus.empty() || std::ranges::binary_search(target_.cpus, cpu);
}

bool Sampler::is_sampled(const PlannedEvent& event, int cpu) const {
  return is_sampled(cpu) && (event.cpus.empty() || std::ranges::binary_search(event.cpus, cpu));
}

std::vector<EventScope> Sampler::trial_scopes() const {
  std::vector<int> cpus = online_cpus();
  if (cpus.empty()) throw Error("cannot profile", "/proc is not mounted", "run 'mount -t proc proc /proc'");
  if (std::ranges::any_of(cpus, [&](int cpu) { return is_sampled(cpu); }))
    std::erase_if(cpus, [&](int cpu) { return !is_sampled(cpu); });
  std::vector<EventScope> scopes;
  scopes.reserve(cpus.size());
  for (const int cpu : cpus) scopes.push_back({target_.kind == Target::Kind::kSystem ? -1 : 0, cpu});
  return scopes;
}

std::vector<EventScope> Sampler::counting_scopes() const {
  if (target_.kind == Target::Kind::kCommand) return {EventScope()};
  std::vector<EventScope> scopes = target_.pids.empty() ? trial_scopes() : scopes_of_processes(target_.pids);
  for (EventScope& scope : scopes) scope.cgroup_fd = cgroup_.get();
  return scopes;
}

perf_event_attr Sampler::for_target(perf_event_attr attr, bool from_exec) const {
  attr.inherit = target_.kind != Target::Kind::kSystem;
  attr.enable_on_exec = target_.kind == Target::Kind::kCommand && from_exec;
  if (target_.kind == Target::Kind::kProcesses) attr.sample_type |= PERF_SAMPLE_ID;
  return attr;
}

Sampler::Streams Sampler::streams_for(int cpu) const {
  Streams streams;
  perf_event_attr tracking = tracking_attr(plan_.level);
  tracking.cgroup = plan_.has_cgroups;
  streams.push_back(std::make_unique<Stream>(Role::kTracking, 0, cpu, for_target(tracking, true)));
  for (uint32_t i = 0; i < plan_.events.size(); ++i) {
    for (const auto& attr : {std::optional(plan_.events[i].attr), plan_.events[i].clock}) {
      if (attr && is_sampled(plan_.events[i], cpu))
        streams.push_back(
            std::make_unique<Stream>(Role::kSamples, i, cpu, for_target(*attr, target_.samples_from_exec)));
    }
  }
  return streams;
}

bool Sampler::add_to(Stream& stream, pid_t task) const {
  const EventScope scope{.task = task, .cgroup_fd = stream.role() == Role::kSamples ? cgroup_.get() : -1};
  if (stream.add(scope)) return true;
  const int code = errno;
  if (code == ESRCH || (code == ENODEV && !std::ranges::binary_search(online_cpus(), stream.cpu())))
    return false;
  if (scope.cgroup_fd >= 0 && (code == ENOENT || code == EINVAL))
    throw explain_open_failure(EBADF, {}, scope);
  throw explain_open_failure(code, plan_.events[stream.event()].description.name, scope);
}

// An inherited event starts a fresh period in each task, so without tallies short tasks would vanish.
void Sampler::open_tallies(pid_t task) {
  // To save time the kernel swaps the events of a task and its child, and then mixes up their counts, since
  // it pairs them by their order. One event that is not inherited stops that.
  for (const PlannedEvent& event : plan_.events) {
    if (event.can_tally) swap_blockers_.push_back(open_perf_event(tally_attr(event.attr), {.task = task}));
  }
  for (const int cpu : present_cpus()) {
    for (uint32_t i = 0; i < plan_.events.size(); ++i) {
      if (!plan_.events[i].can_tally || !is_sampled(plan_.events[i], cpu)) continue;
      auto stream = std::make_unique<Stream>(
          Role::kTallies, i, cpu, tally_attr(for_target(plan_.events[i].attr, target_.samples_from_exec)));
      if (add_to(*stream, task)) streams_.push_back(std::move(stream));
    }
  }
}

// Lists the threads again and again, since one that is not attached yet can start others.
void Sampler::attach() {
  constexpr int kMostRounds = 8;
  const size_t shared_streams = streams_.size();
  HashSet<pid_t> attached;
  for (const pid_t pid : target_.pids) {
    bool found = false;
    for (size_t round = 0, before = SIZE_MAX; round < kMostRounds && before != attached.size(); ++round) {
      before = attached.size();
      for (const pid_t task : list_tasks(sformat("/proc/{}/task", pid))) {
        if (!attached.insert(task).second) continue;
        for (size_t i = 0; i < shared_streams; ++i) found |= add_to(*streams_[i], task);
      }
    }
    open_tallies(pid);  // each thread would need rings of its own
    if (!found)
      throw Error(sformat("cannot profile process {}", pid), "there is no such process",
                  "check the number with ps");
  }
}

void Sampler::choose_ring_size(size_t buffer_size, size_t buffer_budget) {
  uint64_t sample_size = 0;
  uint64_t rate = 0;
  for (const auto& [event, attr, can_tally, cpus, clock] : plan_.events) {
    sample_size =
        40 + ((attr.sample_type & PERF_SAMPLE_CALLCHAIN) != 0 ? 200 : 0) + uint64_t{attr.sample_stack_user};
    rate = std::max(rate, attr.sample_period == 1    ? 30'000
                          : event.frequency != 0     ? event.frequency
                          : event.counts_nanoseconds ? kSecond / event.period
                                                     : 8000);
  }
  uint64_t size = buffer_size;
  if (size == 0) {
    // Room for half a second or, with stack copies, for some tens of milliseconds.
    const uint64_t samples =
        plan_.stacks == db::StackMode::kUnwound ? std::max<uint64_t>(rate / 33, 60) : rate / 2;
    const auto rings = static_cast<size_t>(std::ranges::count(streams_, Role::kSamples, &Stream::role));
    const uint64_t largest =
        std::max<uint64_t>(std::bit_floor(buffer_budget / std::max<size_t>(rings, 1)), sample_size * 15);
    size = std::min({std::max<uint64_t>(samples * sample_size, 128 << 10), largest, uint64_t{8} << 20});
  }
  sample_ring_size_ =
      static_cast<size_t>(std::bit_ceil(std::max<uint64_t>({size, page_size(), sample_size * 3})));
}

bool Sampler::try_map(Stream& stream) const {
  const size_t tally_ring_size = tracking_ring_size_ / 8;
  return stream.map(std::max(page_size(), stream.role() == Role::kSamples    ? sample_ring_size_
                                          : stream.role() == Role::kTracking ? tracking_ring_size_
                                                                             : tally_ring_size));
}

void Sampler::map_rings() {
  const size_t wanted = sample_ring_size_;
  const size_t smallest =
      std::max<size_t>(page_size(), std::bit_ceil(plan_.events.front().attr.sample_stack_user * 3 / 2));
  const char* const remedy = "raise 'ulimit -l' or kernel.perf_event_mlock_kb";
  while (!std::ranges::all_of(streams_, [&](const auto& stream) { return try_map(*stream); })) {
    const int code = errno;
    if ((code != EPERM && code != ENOMEM) ||
        (sample_ring_size_ <= smallest && tracking_ring_size_ <= page_size())) {
      throw Error("cannot map the sample buffers",
                  code == EPERM ? "too little memory may be locked" : describe_errno(code), remedy);
    }
    for (const auto& stream : streams_) stream->unmap();
    const bool shrink_samples = sample_ring_size_ > smallest && sample_ring_size_ >= tracking_ring_size_;
    (shrink_samples ? sample_ring_size_ : tracking_ring_size_) /= 2;
  }
  if (sample_ring_size_ < wanted) {
    notify_(
        sformat("using buffers of {}, not {}, since no more memory may be locked; if samples are lost, {}",
                human_size(sample_ring_size_), human_size(wanted), remedy));
  }
  for (const auto& stream : streams_) connect(*stream);
}

void Sampler::connect(Stream& stream) {
  stream.connect();
  // Edge-triggered, since the event of a task that has ended is always ready.
  epoll_event interest{EPOLLIN | EPOLLET, {}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, stream.fds().back().get(), &interest) != 0) {
    throw file_error("cannot watch the sample buffers", errno);
  }
}

void Sampler::start_tracking() {
  for (const auto& stream : streams_) {
    if (stream->role() == Role::kTracking && target_.kind != Target::Kind::kCommand)
      stream->set_enabled(true);
  }
}

void Sampler::start_sampling() {
  is_sampling_ = true;
  if (target_.kind == Target::Kind::kCommand && target_.samples_from_exec) return;
  for (const auto& stream : streams_) {
    if (stream->role() != Role::kTracking) stream->set_enabled(true);
  }
}

void Sampler::stop_sampling() {
  is_sampling_ = false;
  for (const auto& stream : streams_) {
    if (stream->role() != Role::kTracking) stream->set_enabled(false);
  }
}

void Sampler::drain(RecordSink& sink) {
  std::array<epoll_event, 64> ready{};
  epoll_wait(epoll_.get(), ready.data(), ready.size(), 0);
  drain_in_order(streams_, sink);
}

void Sampler::finish(RecordSink& sink) {
  for (const auto& stream : streams_) stream->set_enabled(false);
  drain(sink);
  for (const auto& stream : streams_) stream->finish(sink);
}

bool Sampler::open_cpu(int cpu) {
  Streams added = streams_for(cpu);
  for (const auto& stream : added) {
    if (!stream->add({.task = -1, .cgroup_fd = stream->role() == Role::kSamples ? cgroup_.get() : -1}) ||
        !try_map(*stream))
      return false;
  }
  for (auto& stream : added) {
    connect(*stream);
    stream->set_enabled(is_sampling_ || stream->role() == Role::kTracking);
    streams_.push_back(std::move(stream));
  }
  return true;
}

std::vector<std::string> Sampler::follow_hotplug(RecordSink& sink) {
  // Events that follow a task survive by themselves.
  if (target_.kind != Target::Kind::kSystem) return {};
  std::vector<std::string> notes;
  std::vector<int> covered;
  std::vector<int> dead;
  for (const auto& stream : streams_) {
    if (stream->role() == Role::kTracking) (stream->has_died() ? dead : covered).push_back(stream->cpu());
  }
  for (const int cpu : dead) {
    drain(sink);
    std::erase_if(streams_, [&](const auto& stream) { return stream->cpu() == cpu; });
    notes.push_back(sformat("CPU {} went offline during the recording", cpu));
  }
  for (const int cpu : covered.size() < cpu_count_ ? online_cpus() : std::vector<int>()) {
    if (std::ranges::count(covered, cpu) != 0 || !open_cpu(cpu)) continue;
    notes.push_back(
        sformat("CPU {} came online during the recording, and its first moments were not sampled", cpu));
    sink.accept({.body = GapRecord()});
  }
  return notes;
}

uint64_t Sampler::running_ns(uint32_t event) const {
  uint64_t total = 0;
  for (const auto& stream : streams_) {
    if (stream->role() == Role::kSamples && stream->event() == event) total += stream->read().running_ns;
  }
  return total;
}

}  // namespace opaline
