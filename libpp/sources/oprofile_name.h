// What the path of one of OProfile's sample files says.
#pragma once

#include <optional>
#include <string>

#include "libdb/model.h"

namespace opaline {

struct OprofileImageName {
  std::string path;        // as reports show it
  std::string jit_object;  // for an anonymous region: where its .jo file would be, within the profile
};

struct OprofileName {
  std::string application;
  OprofileImageName image;  // of the samples, or of an arc's caller
  std::optional<OprofileImageName> callee;
  std::string event;
  uint64_t period = 0;
  uint64_t unit_mask = 0;
  uint32_t pid = db::kNone;
  uint32_t tid = db::kNone;
  uint32_t cpu = db::kNone;
};

// `path` is relative to the profile's directory. Nullopt if it is not that of a sample file.
std::optional<OprofileName> parse_oprofile_name(std::string_view path);

}  // namespace opaline
