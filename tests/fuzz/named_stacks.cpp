// libFuzzer target: any bytes as a pprof profile, and as folded stacks.
#include "libpp/sources/named_stacks.h"

#include "libpp/model/profile.h"
#include "libutil/error.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace opaline;
  for (const auto read : {read_pprof, read_folded}) {
    try {
      Profile profile;
      for (db::Segment& segment : read({data, size}, "input")) profile.add_segment(std::move(segment));
    } catch (const Error&) {
      // A refusal is the right answer to most inputs.
    }
  }
  return 0;
}
