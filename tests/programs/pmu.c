// pmu [--held=N] MACHINE COMMAND...: runs a command as if on a machine of pmu_drivers.h. Needs root.
//   --held=N   another program has pinned N general counters of each CPU
//
// The clock stands in for each event that the driver accepts, so all count one for each nanosecond. Where
// events must take turns, each loses that share of its samples, and of its count and running time in a read.
// Records of ended tasks keep their whole counts.
#include <linux/bpf.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "intercept.h"
#include "pmu_drivers.h"

// Stand-ins get numbers of their own, so that no other descriptor's calls need to come here.
enum { kFirstNumber = 600, kMostEvents = 400, kMostMembers = 64, kWholeShare = 1024 };

struct Caller {
  pid_t pid;
  uid_t uid;
  gid_t gid;
};

struct Event {
  pid_t owner;  // 0 for a free place
  int fd;
  struct perf_event_attr attr;
  pid_t task;
  int cpu;
  const struct Pmu* pmu;  // null for a software event
  struct Event* leader;
  int is_started;
  uint32_t share;  // of the time, out of kWholeShare
};

// What the events that are on a PMU at one time ask of it.
struct Demand {
  unsigned counters[kMostEvents];
  int size;
};

static const struct Machine* machine;
static int held_counters;
static int listener;
static int share_map;
static struct Event events[kMostEvents];

static int must(long result, const char* what) {
  if (result >= 0) return (int)result;
  perror(what);
  exit(2);
}

static void write_setting(const char* name, const char* format, int number) {
  const int fd = must(open(name, O_WRONLY | O_CREAT, 0644), name);
  dprintf(fd, format, number);
  close(fd);
}

static void describe_pmu(const struct Pmu* pmu) {
  const int last_cpu = (int)sysconf(_SC_NPROCESSORS_CONF) - 1;
  must(mkdir(pmu->name, 0755) | chdir(pmu->name) | mkdir("format", 0755) | mkdir("events", 0755), pmu->name);
  write_setting("type", "%d\n", (int)pmu->type);
  write_setting("format/event", "config:0-%d\n", 7);
  write_setting("format/umask", "config:8-%d\n", 15);
  if (pmu->driver == kUncore) write_setting("cpumask", "%d\n", 0);
  if (pmu->cores == kFirstCore) write_setting("cpus", "%d\n", 0);
  if (pmu->cores == kOtherCores) write_setting("cpus", "1-%d\n", last_cpu);
  if (pmu->cores == kAllCores && pmu->driver == kArm) write_setting("cpus", "0-%d\n", last_cpu);
  must(chdir(".."), "..");
}

static void make_sysfs(void) {
  const char* const devices = "/sys/bus/event_source/devices";
  const int here = must(open(".", O_PATH | O_CLOEXEC), ".");
  must(unshare(CLONE_NEWNS), "unshare");
  must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "/");
  must(mount("none", devices, "tmpfs", 0, NULL), devices);
  must(chdir(devices), devices);
  for (const struct Pmu* pmu = machine->pmus; pmu->driver != kNoDriver; ++pmu) describe_pmu(pmu);
  must(fchdir(here), ".");
}

// As the kernel does, gives the events with the fewest choices their counters first.
static int fits(const struct Demand* demand) {
  unsigned used = 0;
  for (int choices = 1; choices <= 32; ++choices) {
    for (int i = 0; i < demand->size; ++i) {
      if (__builtin_popcount(demand->counters[i]) != choices) continue;
      const unsigned unused = demand->counters[i] & ~used;
      if (unused == 0) return 0;
      used |= 1U << (31 - __builtin_clz(unused));
    }
  }
  return 1;
}

static void add_group(struct Demand* demand, const struct Event* leader, const struct Pmu* pmu) {
  for (const struct Event* event = events; event < events + kMostEvents; ++event) {
    if (event->owner != 0 && event->leader == leader && event->pmu == pmu)
      demand->counters[demand->size++] = counters_for(pmu, &event->attr);
  }
}

// Null for a group of software events.
static const struct Pmu* pmu_of_group(const struct Event* leader) {
  for (const struct Event* event = events; event < events + kMostEvents; ++event) {
    if (event->owner != 0 && event->leader == leader && event->pmu != NULL) return event->pmu;
  }
  return NULL;
}

static int is_started_leader(const struct Event* event) {
  return event->owner != 0 && event->leader == event && event->is_started;
}

static int overlap(int one, int other) { return one == -1 || other == -1 || one == other; }

// Pinned groups come first. The others go on in a rotating order, up to the first that does not fit.
static uint32_t share_of(const struct Event* leader) {
  const struct Pmu* const pmu = pmu_of_group(leader);
  if (pmu == NULL) return kWholeShare;
  struct Demand pinned = {0};
  const struct perf_event_attr cycles = {.type = PERF_TYPE_HARDWARE, .config = PERF_COUNT_HW_CPU_CYCLES};
  if (pmu->driver != kIbs && pmu->driver != kUncore) {
    if (machine->has_watchdog) pinned.counters[pinned.size++] = counters_for(pmu, &cycles);
    for (int i = 0; i < held_counters; ++i) pinned.counters[pinned.size++] = pmu->general;
  }
  const struct Event* rivals[kMostEvents];
  uint32_t count = 0;
  for (const struct Event* other = events; other < events + kMostEvents; ++other) {
    if (!is_started_leader(other) || !overlap(other->cpu, leader->cpu) ||
        !overlap(other->task, leader->task) || pmu_of_group(other) != pmu)
      continue;
    if (other->attr.pinned) {
      add_group(&pinned, other, pmu);
      if (other == leader) return fits(&pinned) ? kWholeShare : 0;
    } else {
      rivals[count++] = other;
    }
  }
  uint32_t turns = 0;
  for (uint32_t first = 0; first < count; ++first) {
    struct Demand demand = pinned;
    for (uint32_t i = 0; i < count; ++i) {
      const struct Event* const next = rivals[(first + i) % count];
      add_group(&demand, next, pmu);
      if (!fits(&demand)) break;
      turns += next == leader;
    }
  }
  return count == 0 ? 0 : kWholeShare * turns / count;
}

static void share_counters(void) {
  for (struct Event* event = events; event < events + kMostEvents; ++event) {
    if (is_started_leader(event)) event->share = share_of(event);
  }
  for (uint32_t i = 0; i < kMostEvents; ++i) {
    if (events[i].owner == 0) continue;
    union bpf_attr update = {
        .map_fd = share_map, .key = (uintptr_t)&i, .value = (uintptr_t)&events[i].leader->share};
    must(syscall(SYS_bpf, BPF_MAP_UPDATE_ELEM, &update, sizeof(update)), "cannot store a share");
  }
}

// Keeps a sample if it falls in the event's share of each 16 ms.
static void drop_samples_out_of_turn(const struct Event* event) {
  const struct bpf_insn code[] = {
      {BPF_ST | BPF_MEM | BPF_W, 10, 0, -4, (int)(event - events)},
      {BPF_ALU64 | BPF_MOV | BPF_X, 2, 10, 0, 0},
      {BPF_ALU64 | BPF_ADD, 2, 0, 0, -4},
      {BPF_LD | BPF_DW, 1, BPF_PSEUDO_MAP_FD, 0, share_map},
      {0},
      {BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_map_lookup_elem},
      {BPF_JMP | BPF_JEQ, 0, 0, 6, 0},
      {BPF_LDX | BPF_MEM | BPF_W, 6, 0, 0, 0},
      {BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_ktime_get_ns},
      {BPF_ALU64 | BPF_RSH, 0, 0, 0, 14},
      {BPF_ALU64 | BPF_AND, 0, 0, 0, kWholeShare - 1},
      {BPF_ALU64 | BPF_SUB | BPF_X, 0, 6, 0, 0},
      {BPF_ALU64 | BPF_RSH, 0, 0, 0, 63},  // 1 if the difference is negative
      {BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
  };
  union bpf_attr load;
  memset(&load, 0, sizeof(load));
  load.prog_type = BPF_PROG_TYPE_PERF_EVENT;
  load.insns = (uintptr_t)code;
  load.insn_cnt = sizeof(code) / sizeof(code[0]);
  load.license = (uintptr_t) "GPL";
  const int program = must(syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load)), "cannot load a BPF program");
  must(ioctl(event->fd, PERF_EVENT_IOC_SET_BPF, program), "cannot attach a BPF program");
  close(program);
}

static struct Caller caller_of(const struct seccomp_notif* call) {
  struct Caller caller = {0};
  char line[256];
  snprintf(line, sizeof(line), "/proc/%u/status", call->pid);
  FILE* const status = fopen(line, "r");
  if (status == NULL) return caller;
  while (fgets(line, sizeof(line), status) != NULL) {
    if (strncmp(line, "Tgid:", 5) == 0) caller.pid = (pid_t)strtol(line + 5, NULL, 10);
    if (strncmp(line, "Uid:", 4) == 0) caller.uid = (uid_t)strtol(line + 4, NULL, 10);
    if (strncmp(line, "Gid:", 4) == 0) caller.gid = (gid_t)strtol(line + 4, NULL, 10);
  }
  fclose(status);
  return caller;
}

static struct Event* find_event(const struct Caller* caller, int number) {
  if (number < kFirstNumber || number >= kFirstNumber + kMostEvents) return NULL;
  struct Event* const event = &events[number - kFirstNumber];
  return event->owner == caller->pid ? event : NULL;
}

static void release(struct Event* event) {
  close(event->fd);
  event->owner = 0;
}

static struct Event* free_place(void) {
  for (struct Event* event = events; event < events + kMostEvents; ++event) {
    if (event->owner != 0 && kill(event->owner, 0) != 0) release(event);
  }
  for (struct Event* event = events; event < events + kMostEvents; ++event) {
    if (event->owner == 0) return event;
  }
  return NULL;
}

static int borrow(const struct Caller* caller, int number) {
  const int process = (int)syscall(SYS_pidfd_open, caller->pid, 0);
  const int fd = (int)syscall(SYS_pidfd_getfd, process, number, 0);
  close(process);
  return fd;
}

// With the caller's rights, so that the kernel decides what is allowed. Gives an `errno` value, or 0.
static int open_stand_in(struct Event* event, const struct Caller* caller, int leader_number,
                         unsigned flags) {
  struct perf_event_attr attr = event->attr;
  attr.size = sizeof(attr);
  int cpu = event->cpu;
  if (attr.type != PERF_TYPE_SOFTWARE && attr.type != PERF_TYPE_TRACEPOINT) {
    attr.config = PERF_COUNT_SW_CPU_CLOCK;
    attr.type = PERF_TYPE_SOFTWARE;
    attr.precise_ip = 0;
    attr.exclude_idle = 1;  // an idle core is halted
  }
  if (cpu < 0 && event->pmu != NULL && event->pmu->cores != kAllCores) cpu = event->pmu->cores == kOtherCores;
  const int leader = borrow(caller, leader_number);
  const int cgroup = flags & PERF_FLAG_PID_CGROUP ? borrow(caller, event->task) : -1;
  must(setresgid(caller->gid, caller->gid, 0) | setresuid(caller->uid, caller->uid, 0), "cannot change user");
  event->fd =
      (int)syscall(SYS_perf_event_open, &attr, cgroup >= 0 ? cgroup : event->task, cpu, leader, flags);
  const int error = event->fd < 0 ? errno : 0;
  must(setresuid(0, 0, 0) | setresgid(0, 0, 0), "cannot change user");
  close(leader);
  close(cgroup);
  if (cgroup >= 0) event->task = -1;
  return error;
}

// A group must be on one PMU, and fit it when nothing else is there.
static int refusal_of_group(const struct Event* event) {
  for (const struct Event* other = events; other < events + kMostEvents; ++other) {
    if (other->owner != 0 && other->leader == event->leader && other->pmu != NULL && other->pmu != event->pmu)
      return EINVAL;
  }
  struct Demand demand = {0};
  add_group(&demand, event->leader, event->pmu);
  return fits(&demand) ? 0 : EINVAL;
}

static struct seccomp_notif_resp answer_open(const struct seccomp_notif* call, const struct Caller* caller) {
  const struct perf_event_attr attr = attr_of(call);
  const pid_t task = call->data.args[1] == 0 ? (pid_t)call->pid : (pid_t)call->data.args[1];
  const int cpu = (int)call->data.args[2];
  struct Event* const leader = find_event(caller, (int)call->data.args[3]);
  const int is_software = attr.type == PERF_TYPE_SOFTWARE || attr.type == PERF_TYPE_TRACEPOINT;
  if (is_software && leader == NULL && !(attr.read_format & PERF_FORMAT_GROUP)) return let_through();

  struct Event* const event = free_place();
  if (event == NULL) return fail_with(EMFILE);
  *event = (struct Event){.owner = caller->pid,
                          .attr = attr,
                          .task = task,
                          .cpu = cpu,
                          .pmu = is_software ? NULL : find_pmu(machine, &attr, cpu),
                          .leader = leader != NULL ? leader : event,
                          .is_started = !attr.disabled || attr.enable_on_exec,
                          .share = kWholeShare};
  int error = open_stand_in(event, caller, (int)call->data.args[3], (unsigned)call->data.args[4]);
  if (error == 0 && !is_software) error = event->pmu == NULL ? ENOENT : refusal_of(event->pmu, &attr, cpu);
  if (error == 0 && !is_software) error = refusal_of_group(event);
  if (error != 0) {
    release(event);
    return fail_with(error);
  }
  if (!is_software && attr.sample_period != 0) drop_samples_out_of_turn(event);
  share_counters();
  const struct seccomp_notif_addfd gift = {.id = call->id,
                                           .flags = SECCOMP_ADDFD_FLAG_SETFD,
                                           .srcfd = event->fd,
                                           .newfd = kFirstNumber + (event - events)};
  const int number = ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &gift);
  if (number >= 0) return (struct seccomp_notif_resp){.val = number};
  release(event);
  return let_through();  // a signal interrupted the call, and it will come again
}

static struct seccomp_notif_resp answer_read(const struct seccomp_notif* call, const struct Event* event) {
  uint64_t words[3 + 3 * kMostMembers];
  const ssize_t size =
      read(event->fd, words, call->data.args[2] < sizeof(words) ? call->data.args[2] : sizeof(words));
  if (size < 0) return fail_with(errno);
  const uint64_t format = event->attr.read_format;
  const uint64_t share = event->leader->share;
  size_t next = 1 + !!(format & PERF_FORMAT_TOTAL_TIME_ENABLED);
  if (format & PERF_FORMAT_TOTAL_TIME_RUNNING) {
    words[next] = words[next] * share / kWholeShare;
    ++next;
  }
  if (format & PERF_FORMAT_GROUP) {
    for (; next < (size_t)size / 8;
         next += 1 + __builtin_popcountll(format & (PERF_FORMAT_ID | PERF_FORMAT_LOST)))
      words[next] = words[next] * share / kWholeShare;
  } else {
    words[0] = words[0] * share / kWholeShare;
  }
  const int memory = open_memory(call);
  const ssize_t written = pwrite(memory, words, size, (off_t)call->data.args[1]);
  close(memory);
  return written == size ? (struct seccomp_notif_resp){.val = size} : fail_with(EFAULT);
}

static struct seccomp_notif_resp answer(const struct seccomp_notif* call) {
  const struct Caller caller = caller_of(call);
  if (caller.pid == 0) return let_through();
  if (call->data.nr == SYS_perf_event_open) return answer_open(call, &caller);
  struct Event* const event = find_event(&caller, (int)call->data.args[0]);
  if (event == NULL) return let_through();
  if (call->data.nr == SYS_read) return answer_read(call, event);
  if (call->data.nr == SYS_close) release(event);
  if (call->data.nr == SYS_ioctl && call->data.args[1] == PERF_EVENT_IOC_ENABLE) {
    event->is_started = 1;
    share_counters();
  }
  return let_through();
}

// Runs the command under a filter that this process is free of, and takes the filter's listener from it.
static pid_t start(char** command) {
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_perf_event_open, 5, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_read, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_ioctl, 1, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_close, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
      BPF_JUMP(BPF_JMP | BPF_JGE, kFirstNumber, 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
  };
  const pid_t child = must(fork(), "fork");
  if (child == 0) {
    const int own = install_filter(code, sizeof(code) / sizeof(code[0]), SECCOMP_FILTER_FLAG_NEW_LISTENER);
    dup3(must(own, "seccomp"), kFirstNumber - 1, O_CLOEXEC);
    raise(SIGSTOP);
    execvp(command[0], command);
    _exit(127);
  }
  waitpid(child, NULL, WUNTRACED);
  listener = borrow(&(struct Caller){.pid = child}, kFirstNumber - 1);
  kill(child, listener >= 0 ? SIGCONT : SIGKILL);
  return child;
}

int main(int argc, char** argv) {
  if (argc > 1 && strncmp(argv[1], "--held=", 7) == 0) {
    held_counters = (int)strtol(argv[1] + 7, NULL, 10);
    --argc;
    ++argv;
  }
  for (size_t i = 0; argc > 2 && i < sizeof(kMachines) / sizeof(kMachines[0]); ++i) {
    if (strcmp(argv[1], kMachines[i].name) == 0) machine = &kMachines[i];
  }
  if (machine == NULL) return 2;
  make_sysfs();
  union bpf_attr map;
  memset(&map, 0, sizeof(map));
  map.map_type = BPF_MAP_TYPE_ARRAY;
  map.key_size = map.value_size = sizeof(uint32_t);
  map.max_entries = kMostEvents;
  share_map = must(syscall(SYS_bpf, BPF_MAP_CREATE, &map, sizeof(map)), "cannot make a BPF map");
  const pid_t child = start(argv + 2);
  return answer_calls(listener, child, answer);
}
