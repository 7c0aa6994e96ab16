// libFuzzer target: any bytes as a pprof profile, as folded stacks, and as the text of perf script.
#include "libpp/sources/named_stacks.h"

#include <array>
#include <functional>

#include "libpp/model/profile.h"
#include "libutil/error.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace opaline;
  using Segments = std::vector<db::Segment>;
  const std::string_view bytes(data, size);
  const std::array<std::function<Segments()>, 3> readers = {
      [&] { return read_pprof(bytes, "input"); }, [&] { return Segments{read_folded(bytes, "input").last}; },
      [&] { return read_perf_script(bytes, "input", CpuNumbers::kKeep); }};
  for (const auto& read : readers) {
    try {
      Profile profile;
      for (db::Segment& segment : read()) profile.add_segment(std::move(segment));
    } catch (const Error&) {
      // A refusal is the right answer to most inputs.
    }
  }
  return 0;
}
