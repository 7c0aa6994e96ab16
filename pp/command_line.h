// The command line of a report tool, through Boost.Program_options.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "libpp/report.h"
#include "libpp/specification.h"
#include "libutil/options.h"

namespace opaline {

// As `parse_options`, except that options and other words may be mixed.
std::optional<std::vector<std::string>> parse_mixed_options(const char* program, const char* synopsis,
                                                            int argc, char** argv,
                                                            const std::vector<Option>& options);

// What all the tools that read a session have in common.
class ReportCommand {
 public:
  explicit ReportCommand(const char* program) : program_(program) {}

  // Returns false after --help and the like.
  bool parse(int argc, char** argv, std::vector<Option> own_options);

  // Options that several tools take, by their long names.
  std::vector<Option> shared_options(std::initializer_list<std::string_view> names);

  // Reads the profile that `specification_words` select.
  [[nodiscard]] Report load(const std::vector<std::string>& specification_words) const;
  [[nodiscard]] Notify notifier() const;

  ReportOptions options;
  std::vector<std::string> words;
  std::string command_line;

 private:
  const char* program_;
  std::string session_directory_;
  std::vector<std::string> merged_;
};

// The options that say where binaries are.
std::vector<Option> binary_options(BinaryOptions& binaries);

void refuse_if(bool is_wrong, const char* cause, const char* remedy);

// Options that set a flag, set a text, and add to a list.
Option flag_option(const char* name, char letter, const char* help, bool& flag);
Option text_option(const char* name, char letter, const char* value, const char* help, std::string& text);
Option list_option(const char* name, char letter, const char* help, std::vector<std::string>& list);

}  // namespace opaline
