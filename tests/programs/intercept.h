// Runs a command while this process answers some of its system calls.
#pragma once

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct seccomp_notif_resp (*Answer)(const struct seccomp_notif* call);

static int install_filter(struct sock_filter* code, unsigned short length, unsigned flags) {
  const struct sock_fprog program = {length, code};
  return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

static int open_memory(const struct seccomp_notif* call) {
  char path[64];
  snprintf(path, sizeof(path), "/proc/%u/mem", call->pid);
  return open(path, O_RDWR);
}

// For a call of perf_event_open.
static struct perf_event_attr attr_of(const struct seccomp_notif* call) {
  struct perf_event_attr attr = {0};
  const int memory = open_memory(call);
  if (pread(memory, &attr, sizeof(attr), (off_t)call->data.args[0]) < 0) perror("cannot read an attr");
  close(memory);
  return attr;
}

static struct seccomp_notif_resp let_through(void) {
  return (struct seccomp_notif_resp){.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
}

static struct seccomp_notif_resp fail_with(int error) { return (struct seccomp_notif_resp){.error = -error}; }

// Gives the child's exit status, as a shell would.
static int answer_calls(int listener, pid_t child, Answer answer) {
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    struct pollfd watched = {listener, POLLIN, 0};
    struct seccomp_notif call = {0};
    if (poll(&watched, 1, 10) <= 0 || ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
    struct seccomp_notif_resp response = answer(&call);
    response.id = call.id;
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
