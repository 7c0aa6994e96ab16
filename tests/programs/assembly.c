// assembly MODE MILLISECONDS: spins in hand-written x86-64 routines that have no unwind tables.
#include <string.h>

#include "spin.h"

void plain(void);
void aligned(void);
void misleading(void);

#define ROUTINE(name) ".type " name ", @function\n" name ":\n"
#define END(name) "ret\n.size " name ", . - " name "\n"
#define LOOP "mov $2000000, %ecx\n1: imul %rdx, %rdx\ndec %ecx\njnz 1b\n"

// clang-format off
__asm__(".text\n"
        ROUTINE("plain") "push %rbx\npush %rbp\nxor %ebp, %ebp\n" LOOP "pop %rbp\npop %rbx\n" END("plain")
        ROUTINE("aligned") "mov %rsp, %rax\nsub $200, %rsp\nand $-64, %rsp\nmov %rax, 128(%rsp)\nxor %eax, %eax\n"
          "call plain\nmov 128(%rsp), %rsp\n" END("aligned")
        // What the first `ret` takes is an address in code, but no call leads from there.
        ROUTINE("misleading") "lea 2f(%rip), %rax\npush %rax\n" LOOP "ret\n.fill 8, 1, 0x90\n2:\n" END("misleading"));
// clang-format on

NOINLINE void repeat(void (*routine)(void), double milliseconds) {
  while (cpu_milliseconds() < milliseconds) routine();
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  if (strcmp(argv[1], "plain") == 0) repeat(plain, number(argv[2]));
  if (strcmp(argv[1], "aligned") == 0) repeat(aligned, number(argv[2]));
  if (strcmp(argv[1], "misleading") == 0) repeat(misleading, number(argv[2]));
  KEEP_FRAME();
  return 0;
}
