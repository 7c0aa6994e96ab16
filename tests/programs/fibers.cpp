// fibers makecontext|boost MILLISECONDS: works in a fiber.
#include <ucontext.h>

#include <string_view>
#include <vector>

#ifdef WITH_BOOST
#include <boost/context/fiber.hpp>
#endif

#include "spin.h"

static double duration;

extern "C" {
NOINLINE void leaf() { SPIN_HERE(duration); }

NOINLINE void task() {
  leaf();
  KEEP_FRAME();
}
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  duration = number(argv[2]);
  if (std::string_view(argv[1]) == "makecontext") {
    std::vector<char> stack(64 << 10, 0x5a);
    ucontext_t home{};
    ucontext_t fiber{};
    getcontext(&fiber);
    fiber.uc_stack.ss_sp = stack.data();
    fiber.uc_stack.ss_size = stack.size();
    fiber.uc_link = &home;
    makecontext(&fiber, task, 0);
    return swapcontext(&home, &fiber);
  }
#ifdef WITH_BOOST
  boost::context::fiber([](boost::context::fiber&& home) {
    task();
    return std::move(home);
  }).resume();
#endif
}
