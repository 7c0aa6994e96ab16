// stacks MODE MILLISECONDS [DEPTH]: works at the end of call chains that are known.
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "spin.h"

#ifndef ARRAY_BYTES
#define ARRAY_BYTES 64
#endif
#ifndef OTHER_ISA
#define OTHER_ISA
#endif

static double duration;

#ifdef CAPTURE
#include "capture.h"
#else
NOINLINE void leaf(void) { SPIN_HERE(duration); }
#endif

OTHER_ISA NOINLINE int compare(const void* left, const void* right) {
  leaf();
  return left < right;
}

NOINLINE void sorter(void) {
  volatile char array[ARRAY_BYTES];
  char items[2] = {0};
  for (size_t i = 0; i < sizeof(array); i += 32) array[i] = 1;
  qsort(items, 2, 1, compare);
  sink = (unsigned char)array[0];
}

OTHER_ISA NOINLINE void outer(void) {
  sorter();
  KEEP_FRAME();
}

NOINLINE void pong(int depth);

NOINLINE void ping(int depth) {
  depth > 0 ? pong(depth - 1) : leaf();
  KEEP_FRAME();
}

NOINLINE void pong(int depth) {
  ping(depth - 1);
  KEEP_FRAME();
}

NOINLINE void recurse(int depth) {
  depth > 1 ? recurse(depth - 1) : leaf();
  KEEP_FRAME();
}

NOINLINE void realigned(size_t size) {
  volatile char aligned[64] __attribute__((aligned(64)));
  volatile char* dynamic = alloca(size);
  aligned[0] = dynamic[0] = 1;
  leaf();
  sink = aligned[0] + dynamic[0];
}

static volatile sig_atomic_t was_handled;

NOINLINE void handler(int signal) {
  leaf();
  was_handled = signal;
}

NOINLINE void interrupted(void) {
  while (!was_handled) sink = sink + 1;
}

NOINLINE void* thread_main(void* unused) {
  outer();
  return unused;
}

// Each turn takes another path, so the stacks hardly repeat.
NOINLINE void wander(unsigned long path, int depth) {
  if (depth == 0) {
    for (int i = 0; i < 5000; ++i) sink = sink + i;
  } else if (path % 2) {
    wander(path / 2, depth - 1);
    sink = 1;
  } else {
    wander(path / 2, depth - 1);
    __asm__ volatile("nop");
  }
}

int main(int argc, char** argv) {
  const char* mode = argc > 2 ? argv[1] : "";
  const int depth = argc > 3 ? (int)number(argv[3]) : 0;
  duration = argc > 2 ? number(argv[2]) : 0;
  if (strcmp(mode, "callback") == 0) outer();
  if (strcmp(mode, "direct") == 0) recurse(depth);
  if (strcmp(mode, "mutual") == 0) ping(depth);
  if (strcmp(mode, "realigned") == 0) realigned((size_t)argc * 8);
  if (strcmp(mode, "signal") == 0) {
    timer_t timer = 0;
    const struct itimerspec soon = {.it_value = {.tv_nsec = 30000000}};
    struct sigaction action = {.sa_handler = handler, .sa_flags = depth ? SA_SIGINFO : 0};
#ifdef SIGNAL_STACK
    static char own_stack[64 << 10];
    sigaltstack(&(stack_t){.ss_sp = own_stack, .ss_size = sizeof(own_stack)}, NULL);
    action.sa_flags |= SA_ONSTACK;
#endif
    sigaction(SIGALRM, &action, NULL);
    timer_create(CLOCK_THREAD_CPUTIME_ID, NULL, &timer);
    timer_settime(timer, 0, &soon, NULL);
    interrupted();
  }
  if (strcmp(mode, "thread") == 0) {
    pthread_t thread = 0;
    pthread_create(&thread, NULL, thread_main, NULL);
    pthread_join(thread, NULL);
  }
  if (strcmp(mode, "wander") == 0) {
    for (unsigned long i = 0; i % 64 != 0 || cpu_milliseconds() < duration; ++i)
      wander(i * 0x9e3779b9UL * 0x7f4a7c15UL, 60);
  }
  KEEP_FRAME();
  return 0;
}
