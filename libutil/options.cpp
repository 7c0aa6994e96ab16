#include "libutil/options.h"

#include <popt.h>

#include <cstdlib>
#include <memory>

#include "libutil/clock.h"
#include "libutil/error.h"
#include "libutil/program.h"
#include "libutil/text.h"

namespace opaline {
namespace {

using Unit = std::pair<std::string_view, int64_t>;

// A decimal number times the value of the unit that follows it; -1 if `text` is not of that form.
double parse_quantity(std::string_view text, std::initializer_list<Unit> units) {
  text = trim(text);
  const std::string digits(text.substr(0, text.find_first_not_of("0123456789.")));
  char* end = nullptr;
  const double number = std::strtod(digits.c_str(), &end);
  for (const auto& [name, factor] : units) {
    if (!digits.empty() && *end == '\0' && equal_ignoring_case(trim(text.substr(digits.size())), name)) {
      return number * static_cast<double>(factor);
    }
  }
  return -1;
}

Error bad_value(std::string_view option, std::string_view text, const std::string& expected) {
  return {sformat("bad value for {}", option), sformat("'{}' is not {}", text, expected)};
}

}  // namespace

std::optional<std::vector<std::string>> parse_options(const char* program, const char* synopsis, int argc,
                                                      char** argv, const std::vector<Option>& options) {
  std::unique_ptr<poptContext_s, poptContext (*)(poptContext)> context(nullptr, poptFreeContext);
  bool answered = false;
  std::vector<Option> all = options;
  const auto add_question = [&](const char* name, char letter, const char* help,
                                const std::function<void()>& answer) {
    all.push_back({name, letter, nullptr, help, [&answered, answer](const std::string&) {
                     answer();
                     answered = true;
                   }});
  };
  add_question("version", 'v', "print the version",
               [&] { std::fputs(version_line(program).c_str(), stdout); });
  add_question("help", 'h', "print this help", [&] { poptPrintHelp(context.get(), stdout, 0); });
  add_question("usage", 'u', "print the options briefly", [&] { poptPrintUsage(context.get(), stdout, 0); });

  std::vector<poptOption> table;
  for (const Option& option : all) {
    const unsigned kind = option.value == nullptr ? POPT_ARG_NONE : POPT_ARG_STRING;
    table.push_back({option.name, option.letter, kind, nullptr, static_cast<int>(table.size()) + 1,
                     option.help, option.value});
  }
  table.emplace_back();
  context.reset(poptGetContext(program, argc, const_cast<const char**>(argv), table.data(),
                               POPT_CONTEXT_POSIXMEHARDER));
  poptSetOtherOptionHelp(context.get(), synopsis);

  for (int code = 0; (code = poptGetNextOpt(context.get())) != -1;) {
    if (code < 0) {
      throw Error(poptBadOption(context.get(), POPT_BADOPTION_NOALIAS), poptStrerror(code),
                  sformat("see '{} --help'", program));
    }
    const std::unique_ptr<char, void (*)(void*)> value(poptGetOptArg(context.get()), std::free);
    all[static_cast<size_t>(code) - 1].apply(value ? value.get() : "");
    if (answered) return std::nullopt;
  }
  std::vector<std::string> words;
  while (const char* const word = poptGetArg(context.get())) words.emplace_back(word);
  return words;
}

uint64_t parse_positive(std::string_view option, std::string_view text, uint64_t largest) {
  const uint64_t number = parse_number<uint64_t>(trim(text)).value_or(0);
  if (number == 0 || number > largest)
    throw bad_value(option, text, sformat("a whole number from 1 to {}", largest));
  return number;
}

uint64_t parse_size(std::string_view option, std::string_view text, uint64_t smallest, uint64_t largest) {
  const double size = parse_quantity(text, {{"", 1},
                                            {"K", 1 << 10},
                                            {"KB", 1 << 10},
                                            {"M", 1 << 20},
                                            {"MB", 1 << 20},
                                            {"G", 1 << 30},
                                            {"GB", 1 << 30}});
  if (size < static_cast<double>(smallest) || size > static_cast<double>(largest)) {
    throw bad_value(option, text,
                    sformat("a size from {} to {}, in bytes or with K, M or G", human_size(smallest),
                            human_size(largest)));
  }
  return static_cast<uint64_t>(size);
}

int64_t parse_duration(std::string_view option, std::string_view text) {
  const double time = parse_quantity(
      text,
      {{"", kSecond}, {"ms", kMillisecond}, {"s", kSecond}, {"m", 60 * kSecond}, {"h", 3600 * kSecond}});
  if (time < 0 || time > 1e18) throw bad_value(option, text, "a time in seconds, or with ms, s, m or h");
  return static_cast<int64_t>(time);
}

}  // namespace opaline
