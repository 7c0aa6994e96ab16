// Functions that use a known amount of CPU time in their own code.
#pragma once

#include <stdlib.h>
#include <time.h>

#ifdef __clang__
#define NOINLINE __attribute__((noinline))
#else
#define NOINLINE __attribute__((noipa))
#endif
// After a call, this keeps the compiler from making it a jump.
#define KEEP_FRAME() __asm__ volatile("" ::: "memory")

static volatile unsigned long sink;

static inline double cpu_milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

#define SPIN_HERE(milliseconds)                                                     \
  for (double end = cpu_milliseconds() + (milliseconds); cpu_milliseconds() < end;) \
    for (int turn = 0; turn < 200000; ++turn) sink = sink + turn

#define SPINNER(name) \
  NOINLINE void name(double milliseconds) { SPIN_HERE(milliseconds); }

static inline double number(const char* text) { return strtod(text, NULL); }
