#include "libpp/model/specification.h"

#include <algorithm>
#include <array>

#include "libpp/model/calendar.h"
#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline {
namespace {

using List = Specification::List;

struct Term {
  std::string_view tag;
  List Specification::*list;
  bool is_number = false;
};

constexpr std::array kTerms = {
    Term{"archive", &Specification::archive},
    Term{"session", &Specification::sessions},
    Term{"session-exclude", &Specification::excluded_sessions},
    Term{"image", &Specification::applications},
    Term{"lib-image", &Specification::images},
    Term{"image-exclude", &Specification::excluded_images},
    Term{"event", &Specification::events},
    Term{"count", &Specification::counts, true},
    Term{"unit-mask", &Specification::unit_masks, true},
    Term{"tgid", &Specification::pids, true},
    Term{"tid", &Specification::tids, true},
    Term{"cpu", &Specification::cpus, true},
    Term{"core", &Specification::core_types},
    Term{"process", &Specification::processes},
    Term{"thread", &Specification::thread_names},
    Term{"cgroup", &Specification::cgroups},
    Term{"container", &Specification::containers},
    Term{"host", &Specification::hosts},
    Term{"label", &Specification::labels},
    Term{"since", &Specification::since},
    Term{"until", &Specification::until},
};

void add_term(Specification& specification, const Term& term, std::string_view word) {
  const std::string_view value = word.substr(term.tag.size() + 1);
  const List items = term.tag == "archive" || term.tag == "since" || term.tag == "until"
                         ? List{std::string(value)}
                         : split_list(value);
  if (value.empty() || items.empty())
    throw Error(sformat("bad specification '{}'", word), "nothing follows the colon");
  for (const std::string& item : items) {
    if (term.is_number && !equal_ignoring_case(item, "all") && !parse_integer(trim(item))) {
      throw Error(sformat("bad specification '{}'", word), sformat("'{}' is not a number", item),
                  "give numbers, or 'all'");
    }
    (specification.*term.list).push_back(item);
  }
}

}  // namespace

db::Period Specification::period(int64_t now) const {
  return parse_period(since.empty() ? "" : since.back(), until.empty() ? "" : until.back(), now);
}

List cgroup_patterns(const Specification& specification) {
  List patterns;
  for (std::string name : specification.cgroups) {
    if (!name.starts_with('/')) name.insert(0, "*/");
    if (name.ends_with('/')) name.pop_back();
    patterns.insert(patterns.end(), {name + "/*", name.empty() ? "/" : name});
  }
  // As in /docker/ID, docker-ID.scope and lxc.payload.NAME.
  for (const std::string& id : specification.containers) patterns.push_back(sformat("*[/.:-]{}*", id));
  return patterns;
}

Specification parse_specification(std::span<const std::string> words) {
  Specification specification{.words = {words.begin(), words.end()}};
  for (const std::string& word : words) {
    if (word == "{" || word == "}" || word == "{}")
      throw Error("bad specification", "only opreport compares profiles");
    const std::string_view tag = std::string_view(word).substr(0, word.find(':'));
    const auto* const term =
        std::ranges::find_if(kTerms, [&](const Term& known) { return equal_ignoring_case(tag, known.tag); });
    if (term != kTerms.end() && tag.size() < word.size()) {
      add_term(specification, *term, word);
    } else {
      specification.applications_or_images.push_back(word);
    }
  }
  if (specification.archive.size() > 1) throw Error("bad specification", "it names more than one archive");
  return specification;
}

std::optional<std::pair<List, List>> split_comparison(std::span<const std::string> words) {
  List common;
  std::vector<List> sides;
  std::string braces;
  for (const std::string& word : words) {
    if (word == "{" || word == "{}") sides.emplace_back();
    if (word == "{" || word == "}" || word == "{}") {
      braces += word;
    } else {
      (braces.ends_with('{') ? sides.back() : common).push_back(word);
    }
  }
  if (braces.empty()) return std::nullopt;
  if (braces != "{}{}")
    throw Error("bad specification", "a comparison has two pairs of braces",
                "write { A } { B }, with each brace as a word");
  for (List& side : sides) side.insert(side.begin(), common.begin(), common.end());
  return std::pair(sides[0], sides[1]);
}

}  // namespace opaline
