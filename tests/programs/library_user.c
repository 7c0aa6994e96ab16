// library_user MODE MILLISECONDS: works in the library, in the stub that leads to it, or in the vDSO.
#include <string.h>

#include "spin.h"

void enter_library(double milliseconds);
void do_nothing(void);

NOINLINE void call_stub(void) {
  for (int i = 0; i < 100000; ++i) do_nothing();
}

NOINLINE void read_clock(void) {
  struct timespec now;
  for (int i = 0; i < 10000; ++i) clock_gettime(CLOCK_MONOTONIC, &now);
}

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  if (strcmp(argv[1], "library") == 0) enter_library(number(argv[2]));
  while (strcmp(argv[1], "stub") == 0 && cpu_milliseconds() < number(argv[2])) call_stub();
  while (strcmp(argv[1], "clock") == 0 && cpu_milliseconds() < number(argv[2])) read_clock();
  return 0;
}
