#include "libutil/options.h"

#include <popt.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <list>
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
  const auto is_free = [&](char letter) { return std::ranges::count(options, letter, &Option::letter) == 0; };
  add_question("help", is_free('h') && is_free('u') ? 'h' : '?', "print this help",
               [&] { poptPrintHelp(context.get(), stdout, 0); });
  add_question("usage", is_free('u') ? 'u' : '\0', "print the options briefly",
               [&] { poptPrintUsage(context.get(), stdout, 0); });

  std::vector<poptOption> table;
  std::list<std::string> value_names;  // popt adds the brackets itself
  for (const Option& option : all) {
    const bool is_optional = option.value != nullptr && option.value[0] == '[';
    const unsigned kind =
        option.value == nullptr ? POPT_ARG_NONE : POPT_ARG_STRING | (is_optional ? POPT_ARGFLAG_OPTIONAL : 0);
    const char* const value =
        is_optional ? value_names.emplace_back(option.value + 1, std::strlen(option.value) - 2).c_str()
                    : option.value;
    table.push_back(
        {option.name, option.letter, kind, nullptr, static_cast<int>(table.size()) + 1, option.help, value});
  }
  table.emplace_back();
  context.reset(poptGetContext(program, argc, const_cast<const char**>(argv), table.data(),
                               std::strstr(synopsis, "COMMAND") != nullptr ? POPT_CONTEXT_POSIXMEHARDER : 0));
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

Option flag_option(const char* name, char letter, const char* help, bool& flag) {
  return {name, letter, nullptr, help, [&flag](const std::string&) { flag = true; }};
}

void refuse_if(bool is_wrong, const char* cause, const char* remedy) {
  if (is_wrong) throw Error("bad command line", cause, remedy);
}

Option text_option(const char* name, char letter, const char* value, const char* help, std::string& text) {
  return {name, letter, value, help, [&text](const std::string& given) { text = given; }};
}

Option list_option(const char* name, char letter, const char* help, std::vector<std::string>& list) {
  return {name, letter, "LIST", help, [&list](const std::string& items) {
            std::ranges::copy(split_list(items), std::back_inserter(list));
          }};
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

std::optional<int64_t> to_duration(std::string_view text) {
  text = trim(text);
  double total = 0;
  // As in "1h30m" or "2 days 3 hours".
  do {
    const size_t unit = std::min(text.find_first_not_of("0123456789."), text.size());
    const std::string_view part = text.substr(0, text.find_first_of("0123456789", unit));
    const double time = parse_quantity(part, {{"", part.size() == text.size() && total == 0 ? kSecond : -1},
                                              {"ms", kMillisecond},
                                              {"s", kSecond},
                                              {"sec", kSecond},
                                              {"secs", kSecond},
                                              {"second", kSecond},
                                              {"seconds", kSecond},
                                              {"m", kMinute},
                                              {"min", kMinute},
                                              {"mins", kMinute},
                                              {"minute", kMinute},
                                              {"minutes", kMinute},
                                              {"h", kHour},
                                              {"hour", kHour},
                                              {"hours", kHour},
                                              {"d", kDay},
                                              {"day", kDay},
                                              {"days", kDay},
                                              {"w", 7 * kDay},
                                              {"week", 7 * kDay},
                                              {"weeks", 7 * kDay}});
    if (time < 0 || (total += time) > 4e18) return std::nullopt;
    text.remove_prefix(part.size());
  } while (!text.empty());
  return static_cast<int64_t>(total);
}

int64_t parse_duration(std::string_view option, std::string_view text) {
  const auto time = to_duration(text);
  if (!time) throw bad_value(option, text, "a time in seconds, or with ms, s, m, h or d");
  return *time;
}

double parse_percent(std::string_view option, std::string_view text) {
  const double value = parse_quantity(text, {{"", 1}, {"%", 1}});
  if (value < 0 || value > 100) throw bad_value(option, text, "a percentage from 0 to 100");
  return value;
}

}  // namespace opaline
