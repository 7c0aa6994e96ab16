// mix SEED [wait]: a random mix of threads and processes that are short, long, many, blocked and contended.
// It prints "life TID LEAST MOST" in microseconds for each long-lived thread, and then "cpu" and the
// milliseconds that the kernel has charged to all of it. With `wait`, its many threads and one child are
// there before it says "ready", and it starts after a line of input, and ends with its input.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

enum { kMostThreads = 600, kMostJobs = 8, kLife = 700 };

struct Job {
  void (*work)(struct Job*);
  unsigned seed;
  int socket;
  pid_t tid;
  double least;
  double most;
};

static pthread_barrier_t start_line;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static double between(unsigned* seed, double least, double most) {
  return least + (most - least) * rand_r(seed) / RAND_MAX;
}

NOINLINE void spin(double milliseconds) {
  for (double end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;) {
    for (int turn = 0; turn < 5000; ++turn) sink = sink + turn;
  }
}

static void compute(struct Job* job) { spin(between(&job->seed, 1, 5)); }

static void sleep_long(struct Job* job) { usleep((useconds_t)between(&job->seed, 1e5, 4e5)); }

static void sleep_often(struct Job* job) {
  usleep((useconds_t)between(&job->seed, 50, 2000));
  spin(between(&job->seed, 0, 0.2));
}

static void contend(struct Job* job) {
  pthread_mutex_lock(&lock);
  spin(between(&job->seed, 0, 0.3));
  pthread_mutex_unlock(&lock);
  usleep(10);
}

static void call_kernel(struct Job* job) {
  static char page[1 << 16];
  for (int i = (int)between(&job->seed, 1, 8); i > 0; --i) getentropy(page, 256);
}

static void start_short_process(struct Job* job) {
  const double milliseconds = between(&job->seed, 0, 1.5);
  const pid_t child = fork();
  if (child == 0) {
    spin(milliseconds);
    _exit(0);
  }
  waitpid(child, NULL, 0);
}

static void* echo(void* socket) {
  for (char byte = 0; read(*(int*)socket, &byte, 1) == 1 && write(*(int*)socket, &byte, 1) == 1;) continue;
  return NULL;
}

static void ping(struct Job* job) {
  char byte = 0;
  if (write(job->socket, &byte, 1) != 1 || read(job->socket, &byte, 1) != 1) abort();
}

static void* live(void* argument) {
  struct Job* job = argument;
  const double start = now();
  job->tid = gettid();
  while (now() < start + kLife) job->work(job);
  job->least = now() - start;
  return NULL;
}

static void* supervise(void* argument) {
  struct Job* job = argument;
  int ends[2];
  pthread_t worker = 0;
  pthread_t partner = 0;
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) abort();
  job->socket = ends[0];
  pthread_create(&partner, NULL, echo, &ends[1]);
  const double start = now();
  pthread_create(&worker, NULL, live, job);
  pthread_join(worker, NULL);
  job->most = now() - start;
  shutdown(ends[0], SHUT_RDWR);
  pthread_join(partner, NULL);
  return NULL;
}

static void* one_of_many(void* milliseconds) {
  pthread_barrier_wait(&start_line);
  spin(*(double*)milliseconds);
  return NULL;
}

static double used_milliseconds(void) {
  double total = 0;
  for (int who = RUSAGE_CHILDREN; who <= RUSAGE_SELF; ++who) {
    struct rusage usage;
    getrusage(who, &usage);
    total += (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1e3 +
             (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e3;
  }
  return total;
}

int main(int argc, char** argv) {
  static void (*const kinds[])(struct Job*) = {compute, sleep_long,  sleep_often,         contend,
                                               contend, call_kernel, start_short_process, ping};
  static pthread_t many[kMostThreads];
  struct Job jobs[kMostJobs];
  pthread_t supervisors[kMostJobs];
  int go[2];
  char byte = 0;
  if (argc < 2 || pipe(go) != 0) return 2;
  unsigned seed = (unsigned)number(argv[1]) * 2654435761U;
  const int waits = argc > 2;

  const double child_time = between(&seed, 50, 200);
  const pid_t child = fork();
  if (child == 0) {
    if (read(go[0], &byte, 1) == 1) spin(child_time);
    _exit(0);
  }
  const int count = (int)between(&seed, 50, kMostThreads);
  double each = between(&seed, 0.05, 0.6);
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 1 << 17);
  pthread_barrier_init(&start_line, NULL, count + 1);
  for (int i = 0; i < count; ++i) pthread_create(&many[i], &small, one_of_many, &each);
  if (waits) {
    puts("ready");
    fflush(stdout);
    getchar();
  }
  const double used_before = waits ? used_milliseconds() : 0;

  if (write(go[1], &byte, 1) != 1) return 1;
  pthread_barrier_wait(&start_line);
  for (int i = 0; i < count; ++i) pthread_join(many[i], NULL);
  const int job_count = (int)between(&seed, 4, kMostJobs);
  for (int i = 0; i < job_count; ++i) {
    jobs[i] = (struct Job){.work = kinds[rand_r(&seed) % 8], .seed = (unsigned)rand_r(&seed)};
    pthread_create(&supervisors[i], NULL, supervise, &jobs[i]);
  }
  for (int i = 0; i < job_count; ++i) {
    pthread_join(supervisors[i], NULL);
    printf("life %d %.0f %.0f\n", jobs[i].tid, jobs[i].least * 1e3, jobs[i].most * 1e3);
  }
  waitpid(child, NULL, 0);
  printf("cpu %f\n", used_milliseconds() - used_before);
  fflush(stdout);
  while (waits && getchar() != EOF) continue;
  return 0;
}
