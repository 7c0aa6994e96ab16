// Command lines of the tools that run on a target, through popt.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "libutil/values.h"

namespace opaline {

struct Option {
  const char* name;
  char letter;  // 0 for none
  const char*
      value;  // its name in the help: null if the option takes none, in brackets if it may be left out
  const char* help;
  std::function<void(const std::string& value)> apply;
};

// Applies the options, and returns the other words. If `synopsis` has a COMMAND, options end at the first.
// Returns nullopt after --help, --usage or --version, and throws Error for a bad option.
std::optional<std::vector<std::string>> parse_options(const char* program, const char* synopsis, int argc,
                                                      char** argv, const std::vector<Option>& options);

void refuse_if(bool is_wrong, const char* cause, const char* remedy);

inline Option ignored_option(const char* name, char letter, const char* value_name) {
  return {name, letter, value_name, "accepted for OProfile's sake; has no effect", [](const std::string&) {}};
}

// Options that set a flag, set a text, and add to a list.
Option flag_option(const char* name, char letter, const char* help, bool& flag);
Option text_option(const char* name, char letter, const char* value, const char* help, std::string& text);
Option list_option(const char* name, char letter, const char* help, std::vector<std::string>& list);

}  // namespace opaline
