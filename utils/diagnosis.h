#pragma once

#include <string>
#include <vector>

namespace opaline {

struct Finding {
  enum class Level : uint8_t {
    kOk,
    kLimited,  // profiling works, with less
    kMissing,
  };

  std::string subject;
  Level level = Level::kOk;
  std::string detail;  // unless all is well, with the cause and the remedy
};

// Tries each thing that profiling needs, as this user. Changes nothing.
std::vector<Finding> diagnose(const std::string& session_directory);

}  // namespace opaline
