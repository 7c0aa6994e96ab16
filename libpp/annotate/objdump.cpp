#include "libpp/annotate/objdump.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline {
namespace {

std::vector<std::string> triplets_for(const ElfFile& file) {
  const bool is_big = file.byte_order() == std::endian::big;
  switch (file.header().e_machine) {
    case EM_X86_64:
    case EM_386:
      return {"x86_64-linux-gnu", "i686-linux-gnu"};
    case EM_ARM:
      return {"arm-linux-gnueabihf", "arm-linux-gnueabi", "arm-none-eabi"};
    case EM_AARCH64:
      return {"aarch64-linux-gnu"};
    case EM_PPC:
    case EM_PPC64:
      return {"powerpc-linux-gnu", "powerpc64le-linux-gnu", "powerpc64-linux-gnu"};
    case EM_RISCV:
      return {"riscv64-linux-gnu"};
    case EM_S390:
      return {"s390x-linux-gnu"};
    case EM_MIPS:
      return {is_big ? "mips-linux-gnu" : "mipsel-linux-gnu"};
    default:
      return {};
  }
}

// Holds lines back until the listing proper starts, so that a program that fails has shown nothing.
bool try_program(std::vector<std::string> words, const std::function<void(std::string_view)>& visit,
                 std::string& complaint) {
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  auto [from_child, to_parent] = make_pipe();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, to_parent.get(), fd);
  pid_t child = 0;
  const int code = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) return false;
  to_parent = UniqueFd();

  std::vector<std::string> held;
  bool has_started = false;
  for_each_line(from_child.get(), [&](std::string_view line) {
    if (line.starts_with(words[0] + ": ")) {
      if (complaint.empty()) complaint = line;
      return true;
    }
    held.emplace_back(line);
    has_started |= line.ends_with(">:");
    if (has_started) {
      std::ranges::for_each(held, std::cref(visit));
      held.clear();
    }
    return true;
  });
  waitpid(child, nullptr, 0);
  return has_started;
}

}  // namespace

void disassemble(const ElfFile& file, const std::vector<std::string>& arguments,
                 const std::function<void(std::string_view)>& visit) {
  const std::vector<std::string> triplets = triplets_for(file);
  std::vector<std::string> programs;
  programs.reserve(triplets.size() + 2);
  for (const std::string& triplet : triplets) programs.push_back(triplet + "-objdump");
  programs.insert(programs.end(), {"objdump", "llvm-objdump"});
  if (const char* const chosen = std::getenv("OBJDUMP")) programs = {chosen};
  std::string complaint;
  for (const std::string& program : programs) {
    std::vector<std::string> words = {program, "-d", "--no-show-raw-insn"};
    words.insert(words.end(), arguments.begin(), arguments.end());
    words.push_back(real_path(file.path()));
    if (try_program(std::move(words), visit, complaint)) return;
  }
  throw Error("cannot disassemble " + file.path(),
              sformat("none of {} is on PATH and can{}", join(programs, ", "),
                      complaint.empty() ? "" : " (" + complaint + ")"),
              sformat("install binutils-{}, or name your SDK's objdump in OBJDUMP",
                      triplets.empty() ? "multiarch" : triplets.front()));
}

}  // namespace opaline
