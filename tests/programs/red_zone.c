// For x86-64. Like OpenSSL's SHA-2, `slide` has tables that take its old stack pointer from below the new
// one.
void slide(long turns, void* decoy);

__asm__(
    ".text; .type slide, @function; slide: .cfi_startproc\n"
    "mov %rsp, %rax; .cfi_def_cfa_register %rax\n"
    "sub $256, %rsp; and $-64, %rsp\n"
    "mov %rsi, 120(%rsp); mov %rax, 128(%rsp); mov %rax, -8(%rsp)\n"
    ".cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8\n"  // the CFA is 8 above where -8(%rsp) points
    "1: dec %rdi; jnz 1b\n"
    "mov 128(%rsp), %rsp; .cfi_def_cfa %rsp, 8\n"
    "ret; .cfi_endproc; .size slide, . - slide");

int main(void) {
  int (*decoy)(void) = main;  // an address of code, but no return address
  slide(400000000, (void*)&decoy);
  return 0;
}
