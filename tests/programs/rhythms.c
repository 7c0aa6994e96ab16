// rhythms MODE [ARG...]: work whose timing, or place among processes, misleads a sampler.
//   tick MILLISECONDS       the first quarter of each millisecond is in one function, the rest in another
//   sleeper MILLISECONDS    one thread sleeps while two others wake each other as fast as they can
//   burst COUNT [wait]      threads work briefly and end together; prints the milliseconds of CPU time
//   exec MILLISECONDS COMMAND...   a second thread works, and then execs the command
//   background COMMAND...   runs the command as a daemon
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "spin.h"

static long microseconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

#define WAITER(name)                                          \
  NOINLINE void name(long until) {                            \
    while (microseconds(CLOCK_MONOTONIC) < until) {           \
      for (int turn = 0; turn < 500; ++turn) sink = sink + 1; \
    }                                                         \
  }

WAITER(first_quarter)
WAITER(the_rest)

static void tick(long milliseconds) {
  for (long i = 0; i < milliseconds; ++i) {
    const long start = microseconds(CLOCK_MONOTONIC) / 1000 * 1000;
    first_quarter(start + 250);
    the_rest(start + 1000);
  }
}

static int there[2];
static int back[2];

NOINLINE void* long_sleep(void* milliseconds) {
  usleep((useconds_t)(*(long*)milliseconds * 1000));
  KEEP_FRAME();
  return NULL;
}

static void* pong(void* unused) {
  for (char byte = 0; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;) continue;
  return unused;
}

static void sleeper(long milliseconds) {
  pthread_t sleeping = 0;
  pthread_t partner = 0;
  char byte = 0;
  if (pipe(there) != 0 || pipe(back) != 0) abort();
  const long end = microseconds(CLOCK_MONOTONIC) + milliseconds * 1000;
  pthread_create(&sleeping, NULL, long_sleep, &milliseconds);
  usleep(50000);
  pthread_setname_np(sleeping, "sleeper");
  pthread_create(&partner, NULL, pong, NULL);
  while (microseconds(CLOCK_MONOTONIC) < end) {
    if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) abort();
  }
  close(there[1]);
  pthread_join(partner, NULL);
  pthread_join(sleeping, NULL);
}

static pthread_barrier_t start_line;

static void* work_briefly(void* unused) {
  pthread_barrier_wait(&start_line);
  for (int turn = 0; turn < 300000; ++turn) sink = sink + turn;
  return unused;
}

static void burst(long count, int waits) {
  pthread_t* threads = calloc(count, sizeof(pthread_t));
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 1 << 17);
  pthread_barrier_init(&start_line, NULL, count + 1);
  for (long i = 0; i < count; ++i) pthread_create(&threads[i], &small, work_briefly, NULL);
  long before = 0;
  if (waits) {
    puts("ready");
    fflush(stdout);
    getchar();
    before = microseconds(CLOCK_PROCESS_CPUTIME_ID);
  }
  pthread_barrier_wait(&start_line);
  for (long i = 0; i < count; ++i) pthread_join(threads[i], NULL);
  printf("%ld\n", (microseconds(CLOCK_PROCESS_CPUTIME_ID) - before) / 1000);
  fflush(stdout);
  if (waits) getchar();
  free(threads);
}

static void* work_and_exec(void* arguments) {
  char** words = arguments;
  SPIN_HERE(number(words[0]));
  execvp(words[1], words + 1);
  abort();
}

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const long amount = (long)number(argv[2]);
  if (strcmp(argv[1], "tick") == 0) tick(amount);
  if (strcmp(argv[1], "sleeper") == 0) sleeper(amount);
  if (strcmp(argv[1], "burst") == 0) burst(amount, argc > 3);
  if (strcmp(argv[1], "exec") == 0) {
    pthread_t thread = 0;
    pthread_create(&thread, NULL, work_and_exec, argv + 2);
    pthread_join(thread, NULL);
  }
  if (strcmp(argv[1], "background") == 0 && daemon(1, 0) == 0) return execvp(argv[2], argv + 2);
  return 0;
}
