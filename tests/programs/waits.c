// waits sleeps|ping-pong|calls|packets|idle AMOUNT: waiting, and work whose counts are known.
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

#define SLEEPER(name)                          \
  NOINLINE void name(double milliseconds) {    \
    usleep((useconds_t)(milliseconds * 1000)); \
    KEEP_FRAME();                              \
  }

SLEEPER(short_sleep);
SLEEPER(long_sleep);
SPINNER(busy);

static double wall_milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

// Prints how long each part really took.
static void sleeps(double milliseconds) {
  void (*const parts[])(double) = {short_sleep, busy, long_sleep};
  for (int i = 0; i < 3; ++i) {
    const double start = wall_milliseconds();
    parts[i](milliseconds * (i + 1));
    printf("%f\n", wall_milliseconds() - start);
  }
}

// Two processes wake each other, 100,000 times a second at most.
NOINLINE int ping_pong(long rounds) {
  int ends[2];
  char byte = 0;
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) return 1;
  const int side = fork() == 0;
  const double start = wall_milliseconds();
  for (long i = 0; i < rounds; ++i) {
    while (!side && wall_milliseconds() < start + (double)i / 50) continue;
    if ((!side && write(ends[0], &byte, 1) != 1) || read(ends[side], &byte, 1) != 1) return 1;
    if (side && write(ends[1], &byte, 1) != 1) return 1;
  }
  wait(NULL);
  return 0;
}

static int send_packets(long count) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t size = sizeof(address);
  const int own = socket(AF_INET, SOCK_DGRAM, 0);
  char byte = 0;
  if (bind(own, (struct sockaddr*)&address, size) != 0 ||
      getsockname(own, (struct sockaddr*)&address, &size) != 0)
    return 1;
  for (long i = 0; i < count; ++i) {
    if (sendto(own, &byte, 1, 0, (struct sockaddr*)&address, size) != 1 || read(own, &byte, 1) != 1) return 1;
  }
  return 0;
}

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const double amount = number(argv[2]);
  if (strcmp(argv[1], "ping-pong") == 0) return ping_pong((long)amount);
  if (strcmp(argv[1], "packets") == 0) return send_packets((long)amount);
  if (strcmp(argv[1], "sleeps") == 0) sleeps(amount);
  for (long i = 0; strcmp(argv[1], "calls") == 0 && i < (long)amount; ++i) syscall(SYS_getppid);
  return 0;
}
