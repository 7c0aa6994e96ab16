// A `leaf` that prints what the kernel would sample in it, for emulators that have no perf events:
// 37 registers in the kernel's order for this CPU, then the stack, all as the CPU stores them.
#pragma once

#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <ucontext.h>
#include <unistd.h>

#include "spin.h"

extern char** environ;

static void capture(int signal, siginfo_t* info, void* raw) {
  const mcontext_t* context = NULL;
  uint64_t registers[37] = {(uint64_t)(info->si_signo - signal)};
  uintptr_t sp = 0;
#if defined(__powerpc__) && !defined(__powerpc64__)
  context = ((ucontext_t*)raw)->uc_mcontext.uc_regs;
#else
  context = &((ucontext_t*)raw)->uc_mcontext;
#endif
#if defined(__riscv)
  for (int i = 0; i < 32; ++i) registers[i] = context->__gregs[i];
  sp = registers[2];
#elif defined(__powerpc64__)
  for (int i = 0; i < 37; ++i) registers[i] = context->gp_regs[i];
  sp = registers[1];
#elif defined(__powerpc__)
  for (int i = 0; i < 37; ++i) registers[i] = context->gregs[i];
  sp = registers[1];
#elif defined(__aarch64__)
  for (int i = 0; i < 31; ++i) registers[i] = context->regs[i];
  sp = registers[31] = context->sp;
  registers[32] = context->pc;
#elif defined(__i386__)
  const int order[] = {REG_EAX, REG_EBX, REG_ECX, REG_EDX, REG_ESI, REG_EDI, REG_EBP, REG_ESP, REG_EIP};
  for (int i = 0; i < 9; ++i) registers[i] = (uint32_t)context->gregs[order[i]];
  sp = registers[7];
#endif
  fwrite(registers, sizeof(registers), 1, stdout);
  fwrite((const void*)sp, (uintptr_t)environ - sp, 1, stdout);
  fflush(stdout);
  _exit(0);
}

NOINLINE void leaf(void) {
  const struct sigaction action = {.sa_sigaction = capture, .sa_flags = SA_SIGINFO};
  timer_t timer = 0;
  struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
  const struct itimerspec soon = {.it_value = {.tv_nsec = 50000000}};
  sigaction(SIGUSR1, &action, NULL);
  timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer);
  timer_settime(timer, 0, &soon, NULL);
  while (duration >= 0) sink = sink + 1;
}
