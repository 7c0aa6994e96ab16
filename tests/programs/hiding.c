// hiding MODE MILLISECONDS [LIBRARY]: works in code whose file is hard to find. It says "ready" before it
// starts.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "spin.h"

enum { kPage = 1 << 16 };  // a whole number of pages on any CPU

__attribute__((section("movable"), aligned(kPage))) SPINNER(moved);
// Nothing else shares its page.
__asm__(".pushsection movable,1,\"ax\"\n.balign 65536\n.popsection");
SPINNER(survivor);

static double milliseconds;

static void say_ready(void) {
  puts("ready");
  fflush(stdout);
}

// As programs do to get huge pages. With `is_changed`, it is other code that takes the place.
static void move_code(int is_changed) {
  static char copy[kPage];
  char* const code = (char*)moved;
  memcpy(copy, code, kPage);
  if (is_changed) copy[1024] ^= 1;
  if (mmap(code, kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != code)
    exit(1);
  memcpy(code, copy, kPage);
  __builtin___clear_cache(code, code + kPage);
  mprotect(code, kPage, PROT_READ | PROT_EXEC);
  say_ready();
  moved(milliseconds);
  KEEP_FRAME();
}

static void load_copy(const char* library, int is_in_memory) {
  char path[32] = "./unpacked.so";
  const int fd = is_in_memory ? memfd_create("unpacked.so", 0) : open(path, O_CREAT | O_WRONLY, 0755);
  if (sendfile(fd, open(library, O_RDONLY), NULL, 1 << 24) <= 0) exit(1);
  if (is_in_memory) {
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
  } else {
    close(fd);
  }
  void (*const enter)(double) = (void (*)(double))dlsym(dlopen(path, RTLD_NOW), "enter_library");
  if (!is_in_memory) unlink(path);
  say_ready();
  enter(milliseconds);
  KEEP_FRAME();
}

static void* outlive(void* main_thread) {
  pthread_join(*(pthread_t*)main_thread, NULL);
  say_ready();
  survivor(milliseconds);
  return NULL;
}

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  milliseconds = number(argv[2]);
  if (strcmp(argv[1], "moved") == 0) move_code(0);
  if (strcmp(argv[1], "replaced") == 0) move_code(1);
  if (strcmp(argv[1], "unlinked") == 0) load_copy(argv[3], 0);
  if (strcmp(argv[1], "memfd") == 0) load_copy(argv[3], 1);
  if (strcmp(argv[1], "orphan") == 0) {
    static pthread_t threads[2];
    threads[0] = pthread_self();
    pthread_create(&threads[1], NULL, outlive, &threads[0]);
    pthread_exit(NULL);
  }
  return 0;
}
