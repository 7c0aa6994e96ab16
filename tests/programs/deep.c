// deep MILLISECONDS FIRST_US SECOND_US [VARIANTS]: works under more stack than a sample can copy.
//
// Two outer callers with frames of the same size take turns, for so many microseconds each. They leave the
// same bytes in the inner frames, so only the function that does the work tells which of them is the true
// one. With VARIANTS, the saved registers there hold one of that many values, whichever the caller.
#include <sys/prctl.h>
#include <ucontext.h>

#include "spin.h"

#ifndef FRAME_BYTES
#define FRAME_BYTES 2000
#endif
#ifndef FRAMES
#define FRAMES 40
#endif

static volatile int is_second;
static volatile long turn_ns;
static volatile long variant;

static long now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000L + time.tv_nsec;
}

static inline __attribute__((always_inline)) void work(unsigned step) {
  for (const long end = now_ns() + turn_ns; now_ns() < end;) {
    for (int i = 0; i < 2000; ++i) sink = sink + step;
  }
}

NOINLINE void first_work(void) { work(1); }
NOINLINE void second_work(void) { work(2); }

NOINLINE void descend(int frames) {
  volatile char array[FRAME_BYTES];
  const long kept = variant;
  for (int i = 0; i < FRAME_BYTES; i += 1000) array[i] = 1;
  if (frames > 1) {
    descend(frames - 1);
  } else {
    is_second ? second_work() : first_work();
  }
  sink = (unsigned long)(kept + array[0]);
}

NOINLINE void first_caller(void) {
  is_second = 0;
  descend(FRAMES);
  KEEP_FRAME();
}

NOINLINE void second_caller(void) {
  is_second = 1;
  descend(FRAMES);
  KEEP_FRAME();
}

static char** arguments;

NOINLINE void take_turns(void) {
  const double duration = number(arguments[1]);
  const long first_ns = (long)number(arguments[2]) * 1000;
  const long second_ns = (long)number(arguments[3]) * 1000;
  const long variants = arguments[4] != NULL ? (long)number(arguments[4]) : 1;
  while (cpu_milliseconds() < duration) {
    turn_ns = first_ns;
    variant = random() % variants;
    first_caller();
    turn_ns = second_ns;
    variant = random() % variants;
    if (second_ns != 0) second_caller();
  }
}

int main(int argc, char** argv) {
  if (argc < 4) return 2;
  arguments = argv;
#ifdef UNREADABLE
  prctl(PR_SET_DUMPABLE, 0);
#endif
#ifdef IN_FIBER  // so that no frame of the C library, which may keep no frame pointer, lies above
  static char stack[1 << 20];
  ucontext_t home;
  ucontext_t fiber;
  getcontext(&fiber);
  fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof(stack)};
  fiber.uc_link = &home;
  makecontext(&fiber, take_turns, 0);
  swapcontext(&home, &fiber);
#else
  take_turns();
#endif
  return 0;
}
