// inlined MILLISECONDS: works in a function that is inlined twice over.
#include <vector>

#include "spin.h"

namespace shapes {

__attribute__((always_inline)) inline void innermost(int turns) {
  for (int i = 0; i < turns; ++i) sink = sink + i;  // the hot line
}

__attribute__((always_inline)) inline void middle(int turns) {
  innermost(turns);
  sink = 0;
}

NOINLINE void host(const std::vector<int>& turns) { middle(turns[0]); }

}  // namespace shapes

int main(int argc, char** argv) {
  const std::vector<int> turns = {500000};
  while (argc > 1 && cpu_milliseconds() < number(argv[1])) shapes::host(turns);
}
