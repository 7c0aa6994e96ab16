// jobs PERCENT: a fixed amount of three kinds of work, with so much more of the first.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

namespace {

unsigned state = 1;
unsigned next() { return state = state * 1664525 + 1013904223; }

__attribute__((noinline)) unsigned checksum(int count) {
  unsigned sum = 0;
  for (int i = 0; i < count; ++i) sum = (sum << 5 | sum >> 27) ^ next();
  return sum;
}

__attribute__((noinline)) unsigned sort(size_t count) {
  std::vector<unsigned> values(count);
  std::generate(values.begin(), values.end(), next);
  std::sort(values.begin(), values.end());
  return values.front();
}

__attribute__((noinline)) double integrate(int steps) {
  double sum = 0;
  for (int i = 1; i < steps; ++i) sum += std::sqrt(sum + i) / i;
  return sum;
}

}  // namespace

int main(int argc, char** argv) {
  const int extra = argc > 1 ? std::stoi(argv[1]) : 0;
  double result = 0;
  for (int round = 0; round < 500; ++round)
    result += checksum(6000 * (100 + extra)) + sort(8000) + integrate(40'000 + round);
  std::printf("%f\n", result);
}
