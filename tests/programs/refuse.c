// refuse WHAT COMMAND...: runs a command on a kernel that seems to lack something.
//   perf   perf_event_open is denied, as in a container
//   bpf    there is no bpf call
//   3.10   nor any other call, flag or perf feature that came later
//   4.4    likewise for that release
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int filter_call(unsigned call, unsigned action, unsigned flags) {
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1),
      BPF_STMT(BPF_RET, action),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog program = {4, code};
  return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

static int refusal(const struct seccomp_notif* call, int is_oldest) {
  char path[64];
  struct perf_event_attr attr = {0};
  snprintf(path, sizeof(path), "/proc/%u/mem", call->pid);
  const int memory = open(path, O_RDONLY);
  const ssize_t size = pread(memory, &attr, sizeof(attr), (off_t)call->data.args[0]);
  close(memory);
  if (size < 0 || attr.ksymbol || attr.build_id || attr.read_format > 15) return EINVAL;
  if (!is_oldest) return 0;
  if (attr.clockid != 0) return E2BIG;
  if (attr.mmap2 || attr.comm_exec || (attr.sample_type & PERF_SAMPLE_IDENTIFIER) ||
      (call->data.args[4] & PERF_FLAG_FD_CLOEXEC))
    return EINVAL;
  return attr.type == PERF_TYPE_SOFTWARE && attr.config == PERF_COUNT_SW_DUMMY ? ENOENT : 0;
}

static int supervise(char** command, int is_oldest) {
  const unsigned newer[] = {SYS_pidfd_open, SYS_openat2, SYS_memfd_create, SYS_getrandom,
                            SYS_statx,      SYS_clone3,  SYS_renameat2};
  const int listener =
      filter_call(SYS_perf_event_open, SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER);
  const pid_t child = fork();
  if (child == 0) {
    close(listener);
    for (size_t i = 0; i < sizeof(newer) / sizeof(newer[0]); ++i)
      filter_call(newer[i], SECCOMP_RET_ERRNO | ENOSYS, 0);
    execvp(command[0], command);
    _exit(127);
  }
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    struct pollfd watched = {listener, POLLIN, 0};
    struct seccomp_notif call = {0};
    if (poll(&watched, 1, 10) <= 0 || ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
    const int error = refusal(&call, is_oldest);
    struct seccomp_notif_resp answer = {call.id, 0, -error,
                                        error == 0 ? SECCOMP_USER_NOTIF_FLAG_CONTINUE : 0};
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int main(int argc, char** argv) {
  if (argc < 3 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return 2;
  if (strcmp(argv[1], "perf") == 0) filter_call(SYS_perf_event_open, SECCOMP_RET_ERRNO | EPERM, 0);
  filter_call(SYS_bpf, SECCOMP_RET_ERRNO | ENOSYS, 0);
  if (strchr(argv[1], '.') != NULL) return supervise(argv + 2, strcmp(argv[1], "3.10") == 0);
  execvp(argv[2], argv + 2);
  return 127;
}
