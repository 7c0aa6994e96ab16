// tasks MODE [ARG...]: processes and threads with known lives.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

SPINNER(worker);

SPINNER(before_exec);

SPINNER(old_thread);

SPINNER(new_thread);

static int start_pipe[2];

static void* run_old(void* milliseconds) {
  char go = 0;
  if (read(start_pipe[0], &go, 1) == 0 && milliseconds != NULL) old_thread(*(double*)milliseconds);
  return NULL;
}

static void* run_new(void* milliseconds) {
  if (milliseconds != NULL) new_thread(*(double*)milliseconds);
  return NULL;
}

static volatile int has_started;

// Starts and ends threads all the time, and once told to, some that work.
static void* churn(void* unused) {
  double each = 40;
  for (int left = 10; left > 0; usleep(200)) {
    pthread_t thread = 0;
    const int works = has_started;
    pthread_create(&thread, NULL, run_new, works ? &each : NULL);
    pthread_join(thread, NULL);
    left -= works;
  }
  return unused;
}

// After a line on its input, old and new threads each work for 400 ms. It ends with its input.
static void service(void) {
  enum { kThreads = 300 };
  pthread_t threads[kThreads + 1];
  double each = 100;
  if (pipe(start_pipe) != 0) abort();
  for (int i = 0; i < kThreads; ++i) pthread_create(&threads[i], NULL, run_old, i % 75 == 0 ? &each : NULL);
  pthread_create(&threads[kThreads], NULL, churn, NULL);
  puts("ready");
  fflush(stdout);
  getchar();
  has_started = 1;
  close(start_pipe[1]);
  for (int i = 0; i <= kThreads; ++i) pthread_join(threads[i], NULL);
  puts("done");
  fflush(stdout);
  getchar();
}

NOINLINE void touch_pages(long count) {
  const long size = sysconf(_SC_PAGESIZE);
  for (long i = 0; i < count; ++i) {
    volatile char* page = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = 1;
    munmap((void*)page, size);
  }
}

int main(int argc, char** argv) {
  const char* mode = argc > 1 ? argv[1] : "";
  double amount = argc > 2 ? number(argv[2]) : 0;
  if (strcmp(mode, "service") == 0) service();
  if (strcmp(mode, "faults") == 0) touch_pages((long)amount);
  if (strcmp(mode, "syscalls") == 0) {
    for (double end = cpu_milliseconds() + amount; cpu_milliseconds() < end;) touch_pages(50);
  }
  if (strcmp(mode, "threads") == 0) {
    pthread_t thread = 0;
    pthread_create(&thread, NULL, run_new, &amount);
    old_thread(amount);
    pthread_join(thread, NULL);
  }
  if (strcmp(mode, "remap") == 0) {
    for (long i = 0; i < (long)amount; ++i)
      munmap(mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1);
  }
  if (strcmp(mode, "fork-exec") == 0) {
    if (fork() == 0) {
      worker(amount);
      return 0;
    }
    wait(NULL);
    prctl(PR_SET_NAME, "renamed");
    before_exec(amount);
    execv(argv[3], argv + 3);
    return 1;
  }
  return 0;
}
