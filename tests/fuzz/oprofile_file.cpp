// libFuzzer target: any bytes as one of OProfile's sample files, and as the path of one.
#include "libpp/sources/oprofile_file.h"

#include <cstdlib>

#include "libpp/sources/oprofile_name.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  opaline::parse_oprofile_name({data, size});
  const opaline::OprofileFile file = opaline::parse_oprofile_file({data, size});
  if (!file.problem.empty()) return 0;
  const std::string native = opaline::encode_oprofile_file(file);
  if (opaline::encode_oprofile_file(opaline::parse_oprofile_file(native)) != native) std::abort();
  return 0;
}
