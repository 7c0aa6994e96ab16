// jit MODE [KIND]: runs generated x86-64 loops for 300 ms each, and describes them as a JIT compiler would.
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "spin.h"

// push %rbp; mov %rsp,%rbp; again: dec %rdi; jnz again; pop %rbp; ret
static const unsigned char kLoop[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
enum { kPage = 4096 };

NOINLINE void run_generated(char* code) {
  for (double end = cpu_milliseconds() + 300; cpu_milliseconds() < end;) ((void (*)(long))code)(1000000);
}

static void dump_load(FILE* dump, const char* code, const char* name) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  const uint32_t head[] = {0, (uint32_t)(56 + strlen(name) + 1 + sizeof(kLoop))};
  const uint64_t body[] = {
      now.tv_sec * 1000000000ULL + now.tv_nsec, 0, (uintptr_t)code, (uintptr_t)code, sizeof(kLoop), 0};
  fwrite(head, sizeof(head), 1, dump);
  fwrite(body, sizeof(body), 1, dump);
  fwrite(name, strlen(name) + 1, 1, dump);
  fwrite(kLoop, sizeof(kLoop), 1, dump);
}

// With `is_late`, the records reach the file only at the end.
static void reuse_address(char* code, int is_late) {
  char path[64];
  snprintf(path, sizeof(path), "jit-%d.dump", getpid());
  FILE* dump = fopen(path, "w+");
  const uint32_t header[10] = {0x4a695444, 1, sizeof(header), 62, 0, (uint32_t)getpid()};
  fwrite(header, sizeof(header), 1, dump);
  fflush(dump);
  if (mmap(NULL, kPage, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0) == MAP_FAILED) abort();
  const char* names[] = {"first_function", "second_function"};
  for (int i = 0; i < 2; ++i) {
    dump_load(dump, code, names[i]);
    if (!is_late) fflush(dump);
    run_generated(code);
  }
  fclose(dump);
}

int main(int argc, char** argv) {
  char* code =
      mmap(NULL, (size_t)3 * kPage, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char path[64];
  if (argc < 2) return 2;
  for (size_t page = 0; page < 3; ++page) memcpy(code + page * kPage, kLoop, sizeof(kLoop));
  snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
  printf("%s %lx\n", path, (unsigned long)code);
  fflush(stdout);
  if (strcmp(argv[1], "dump") == 0) {
    reuse_address(code, argc > 2);
    return 0;
  }
  // Whoever started this writes the map, and then says so.
  getchar();
  mprotect(code + kPage, kPage, PROT_READ | PROT_EXEC);
  run_generated(code + kPage);
  run_generated(code + (size_t)2 * kPage);
  return 0;
}
