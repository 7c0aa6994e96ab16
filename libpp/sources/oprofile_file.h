// One sample file of OProfile 0.9 to 1.4, of any word size and byte order.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace opaline {

inline constexpr size_t kLargestOprofileFile = size_t{1} << 30;

struct OprofileFile {
  struct Entry {
    uint64_t key;
    uint32_t count;
  };

  uint32_t cpu_type = 0;
  uint32_t event = 0;
  uint32_t unit_mask = 0;
  uint32_t period = 0;
  bool is_kernel = false;
  bool is_callee_kernel = false;
  double megahertz = 0;
  uint64_t mtime = 0;
  uint64_t anon_start = 0;
  uint64_t callee_anon_start = 0;
  std::vector<Entry> entries;

  bool is_native = false;  // whether `encode_oprofile_file` would keep its layout
  // Unless empty, the file is unusable, and this completes "FILE ..." with the place and the likely cause.
  std::string problem;
};

// Works out the layout from the file itself, since the `abi` file beside it can be missing or wrong.
OprofileFile parse_oprofile_file(std::string_view bytes);

// As OProfile 1.4 on this machine would have written it.
std::string encode_oprofile_file(const OprofileFile& file);

}  // namespace opaline
