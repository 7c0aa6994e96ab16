// kernel_work bpf|HASH MILLISECONDS: keeps a BPF program busy, or the module of a hash algorithm.
#include <linux/bpf.h>
#include <linux/if_alg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "spin.h"

static char data[1 << 16];

static int run_bpf(double milliseconds) {
  enum { kLength = 2000 };
  static struct bpf_insn code[kLength];
  static union bpf_attr load;
  static union bpf_attr run;
  for (int i = 0; i < kLength; ++i) code[i] = (struct bpf_insn){BPF_ALU64 | BPF_MUL, 0, 0, 0, 3};
  code[0].code = BPF_ALU64 | BPF_MOV;
  code[kLength - 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};
  load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
  load.insn_cnt = kLength;
  load.insns = (uintptr_t)code;
  load.license = (uintptr_t) "MIT";
  snprintf(load.prog_name, sizeof(load.prog_name), "multiply");
  run.test.prog_fd = (uint32_t)syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
  run.test.data_in = (uintptr_t)data;
  run.test.data_size_in = 64;
  run.test.repeat = 1000;
  puts("loaded");
  fflush(stdout);
  do {
    run.test.data_size_out = 0;
    if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof(run)) != 0) return 1;
  } while (cpu_milliseconds() < milliseconds);
  return 0;
}

static int run_hash(const char* name, double milliseconds) {
  struct sockaddr_alg address = {.salg_family = AF_ALG, .salg_type = "hash"};
  snprintf((char*)address.salg_name, sizeof(address.salg_name), "%s", name);
  const int algorithm = socket(AF_ALG, SOCK_SEQPACKET, 0);
  if (bind(algorithm, (struct sockaddr*)&address, sizeof(address)) != 0) return 1;
  const int hash = accept(algorithm, NULL, NULL);
  for (double end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;) {
    if (write(hash, data, sizeof(data)) < 0) return 1;
  }
  return 0;
}

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  return strcmp(argv[1], "bpf") == 0 ? run_bpf(number(argv[2])) : run_hash(argv[1], number(argv[2]));
}
