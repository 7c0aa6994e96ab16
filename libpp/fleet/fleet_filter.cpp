#include "libpp/fleet/fleet_filter.h"

#include <utf8.h>
#include <map>

#include "libpp/fleet/clickhouse.h"
#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline {
namespace {

using List = Specification::List;

std::string to_regex(std::string_view pattern) {
  const bool is_utf8 = utf8::is_valid(pattern.begin(), pattern.end());
  std::string regex;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const char letter = pattern[i];
    const size_t close = letter == '[' ? pattern.find(']', i + 2) : std::string_view::npos;
    if (close != std::string_view::npos) {
      regex.append(pattern[i + 1] == '!' ? "[^" : "[")
          .append(pattern.substr(i, close + 1 - i).substr(pattern[i + 1] == '!' ? 2 : 1));
      i = close;
    } else if (letter == '*' || letter == '?') {
      regex += letter == '*' ? "\\C*" : "\\C";  // any byte, also one that is not UTF-8
    } else if (!is_utf8 && static_cast<unsigned char>(letter) >= 0x80) {
      regex += "\\C";  // the server takes no such byte in an expression
    } else {
      if (letter == '\\' && i + 1 < pattern.size()) ++i;
      regex.append(std::ispunct(static_cast<unsigned char>(pattern[i])) != 0 ? "\\" : "") += pattern[i];
    }
  }
  return regex;
}

std::string base_name_of(std::string_view column) { return sformat("splitByChar('/', {})[-1]", column); }

std::string matches(std::string_view column, const List& patterns) {
  if (patterns.empty()) return "1";
  List regexes;
  for (const std::string& pattern : patterns) {
    if (pattern.find_first_of("*?[") != std::string::npos) regexes.push_back(to_regex(pattern));
  }
  if (regexes.empty()) return sql_among(column, patterns);
  // One for all, since the server takes milliseconds over each call.
  return sformat("({} OR match({}, {}))", sql_among(column, patterns), column,
                 sql_text(sformat("^({})$", join(regexes, "|"))));
}

std::string matches_path(std::string_view column, const List& patterns) {
  if (patterns.empty()) return "1";
  return combine({matches(column, patterns), sql_among(base_name_of(column), patterns)}, " OR ", "1");
}

std::string among_numbers(std::string_view column, const List& items) {
  List numbers;
  for (const std::string& item : items) {
    const auto number = parse_integer(trim(item));
    if (!number) return "1";  // "all"
    numbers.push_back(std::to_string(*number));
  }
  return numbers.empty() ? "1" : sformat("(toUInt64({}) IN ({}))", column, join(numbers, ", "));
}

}  // namespace

std::string combine(const List& parts, const char* with, const char* otherwise) {
  List kept = parts;
  std::erase(kept, otherwise);
  return kept.empty() ? otherwise : sformat("({})", join(kept, with));
}

std::string run_condition(const Specification& specification) {
  if (!specification.sessions.empty() || !specification.excluded_sessions.empty() ||
      !specification.archive.empty())
    throw Error("bad specification", "a fleet has no sessions or archives",
                "select with host:, label: and since:");
  List events;
  for (const std::string& name : specification.events)
    events.push_back(sformat("lower(event) = {}", sql_text(to_lower(trim(name)))));
  List parts = {matches("host", specification.hosts), combine(events, " OR ", "1"),
                among_numbers("period", specification.counts),
                among_numbers("unit_mask", specification.unit_masks),
                matches("core_type", specification.core_types)};
  // Any of a key's values will do, and each key must have one.
  std::map<std::string, List> labels;
  for (const std::string& label : specification.labels)
    labels[label.substr(0, label.find('='))].push_back(label.find('=') == std::string::npos ? label + "=*"
                                                                                            : label);
  for (const auto& [key, patterns] : labels)
    parts.push_back(sformat("arrayExists(label -> {}, labels)", matches("label", patterns)));
  return combine(parts, " AND ", "1");
}

std::string sample_condition(const Specification& specification) {
  const auto in_table = [](const char* column, const char* table, const std::string& condition) {
    return condition == "1" ? condition
                            : sformat("{} GLOBAL IN (SELECT id FROM {} WHERE {})", column, table, condition);
  };
  const auto allows_path = [&](const char* column, const List& wanted) {
    const List& excluded = specification.excluded_images;
    return combine(
        {matches_path(column, wanted), excluded.empty() ? "1" : "NOT " + matches_path(column, excluded)},
        " AND ", "1");
  };
  const List& processes = specification.processes;
  const std::string threads =
      combine({allows_path("application", specification.applications),
               matches("name", specification.thread_names), matches("cgroup", cgroup_patterns(specification)),
               combine({matches("process", processes), matches(base_name_of("application"), processes)},
                       " OR ", "1")},
              " AND ", "1");
  const List& named = specification.applications_or_images;
  return combine({in_table("thread", "threads", threads),
                  in_table("function", "functions", allows_path("image", specification.images)),
                  combine({in_table("thread", "threads", matches_path("application", named)),
                           in_table("function", "functions", matches_path("image", named))},
                          " OR ", "1"),
                  among_numbers("pid", specification.pids), among_numbers("tid", specification.tids),
                  among_numbers("cpu", specification.cpus)},
                 " AND ", "1");
}

}  // namespace opaline
