#include "daemon/bpf_programs.h"

#include <linux/version.h>

// An older SDK builds a collector that knows only the programs loaded while it records.
#if LINUX_VERSION_CODE < KERNEL_VERSION(4, 18, 0)
std::vector<opaline::NamedRange> opaline::list_bpf_functions() { return {}; }
#else

#include <linux/bpf.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "libutil/text.h"

namespace opaline {
namespace {

// The kernel wants every unused byte to be zero, which braces do not promise for a union.
bpf_attr empty_attr() {
  bpf_attr attr;
  std::memset(&attr, 0, sizeof(attr));
  return attr;
}

int call(int command, bpf_attr& attr) {
  return static_cast<int>(syscall(SYS_bpf, command, &attr, sizeof(attr)));
}

void add_functions(uint32_t id, std::vector<NamedRange>& functions) {
  constexpr uint32_t kMostFunctions = 256;
  bpf_attr attr = empty_attr();
  attr.prog_id = id;
  const UniqueFd program(call(BPF_PROG_GET_FD_BY_ID, attr));
  std::array<uint64_t, kMostFunctions> starts{};
  std::array<uint32_t, kMostFunctions> sizes{};
  bpf_prog_info info{};
  info.nr_jited_ksyms = info.nr_jited_func_lens = kMostFunctions;
  info.jited_ksyms = reinterpret_cast<uintptr_t>(starts.data());
  info.jited_func_lens = reinterpret_cast<uintptr_t>(sizes.data());
  attr = empty_attr();
  attr.info = {static_cast<uint32_t>(program.get()), sizeof(info), reinterpret_cast<uintptr_t>(&info)};
  if (call(BPF_OBJ_GET_INFO_BY_FD, attr) != 0) return;

  std::string name = "bpf_prog_" + to_hex({reinterpret_cast<const char*>(info.tag), sizeof(info.tag)});
  if (info.name[0] != '\0') name.append("_").append(info.name);
  for (uint32_t i = 0; i < std::min(info.nr_jited_ksyms, kMostFunctions); ++i) {
    if (starts[i] != 0) functions.push_back({starts[i], sizes[i], i == 0 ? name : sformat("{}.{}", name, i)});
  }
}

}  // namespace

std::vector<NamedRange> list_bpf_functions() {
  std::vector<NamedRange> functions;
  for (uint32_t id = 0;;) {
    bpf_attr attr = empty_attr();
    attr.start_id = id;
    if (call(BPF_PROG_GET_NEXT_ID, attr) != 0) return functions;
    add_functions(id = attr.next_id, functions);
  }
}

}  // namespace opaline
#endif
