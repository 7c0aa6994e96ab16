// Command lines of the tools that run on a target, through popt.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace opaline {

struct Option {
  const char* name;
  char letter;        // 0 for none
  const char* value;  // its name in the help; null if the option takes none
  const char* help;
  std::function<void(const std::string& value)> apply;
};

// Applies the options, which end at the first other word, and returns the remaining words.
// Returns nullopt after --help, --usage or --version, and throws Error for a bad option.
std::optional<std::vector<std::string>> parse_options(const char* program, const char* synopsis, int argc,
                                                      char** argv, const std::vector<Option>& options);

// Each throws an Error that names `option`.
uint64_t parse_positive(std::string_view option, std::string_view text, uint64_t largest);
// Bytes, or a number followed by K, M or G.
uint64_t parse_size(std::string_view option, std::string_view text, uint64_t smallest, uint64_t largest);
// Seconds, or a number followed by ms, s, m or h. Gives nanoseconds.
int64_t parse_duration(std::string_view option, std::string_view text);

}  // namespace opaline
