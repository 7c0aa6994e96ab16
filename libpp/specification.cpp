#include "libpp/specification.h"

#include <algorithm>
#include <array>
#include <set>

#include "libpp/calendar.h"
#include "libutil/error.h"
#include "libutil/file.h"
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

bool matches_path(const List& patterns, const std::string& path) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return matches_pattern(pattern, path) || pattern == base_name(path);
  });
}

bool allows_number(const List& list, uint64_t number) {
  return list.empty() || std::ranges::any_of(list, [&](const std::string& item) {
           return parse_integer(trim(item)).value_or(number) == number;
         });
}

// A pattern that is a file stands for it under any of its names.
List with_real_paths(List patterns) {
  for (size_t i = 0, count = patterns.size(); i < count; ++i) patterns.push_back(real_path(patterns[i]));
  return patterns;
}

struct Verdict {
  bool allowed = false;
  bool is_named = false;  // by a word without a tag
};

std::string describe_contents(const Profile& profile) {
  constexpr size_t kMostListed = 8;
  const auto listed = [&](const std::set<std::string>& items) {
    List first(items.begin(), items.end());
    first.resize(std::min(first.size(), kMostListed));
    return join(first, ", ") + (items.size() > kMostListed ? ", ..." : "");
  };
  std::set<std::string> events;
  std::set<std::string> applications;
  std::set<std::string> cpus;
  for (const ProfileEvent& event : profile.events)
    events.insert(sformat("{} (count {})", event.run.event.name, event.run.event.period));
  std::set<std::string> cgroups;
  for (const db::Thread& thread : profile.threads.values()) {
    applications.insert(thread.application);
    if (!thread.cgroup.empty()) cgroups.insert(thread.cgroup);
  }
  for (const Row& row : profile.rows) {
    if (row.cpu != db::kNone) cpus.insert(std::to_string(row.cpu));
  }
  return sformat(
      "the session holds the events {}; the applications {}; {}; and {}", listed(events),
      listed(applications),
      cgroups.empty() ? "no cgroups, which need --system-wide or --pid" : "the cgroups " + listed(cgroups),
      cpus.empty() ? "no CPU numbers, which need 'operf --separate-cpu'" : "the CPUs " + listed(cpus));
}

}  // namespace

db::Period Specification::period(int64_t now) const {
  return parse_period(since.empty() ? "" : since.back(), until.empty() ? "" : until.back(), now);
}

bool allows_text(const List& patterns, const std::string& text) {
  return patterns.empty() || std::ranges::any_of(patterns, [&](const std::string& pattern) {
           return matches_pattern(pattern, text);
         });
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

void select_rows(Profile& profile, const Specification& specification) {
  if (specification.words.empty()) return;
  const List excluded = with_real_paths(specification.excluded_images);
  const List named = with_real_paths(specification.applications_or_images);
  const auto judge = [&](const List& wanted, const std::string& path) {
    return Verdict{(wanted.empty() || matches_path(wanted, path)) && !matches_path(excluded, path),
                   named.empty() || matches_path(named, path)};
  };
  std::vector<Verdict> images;
  const List wanted_images = with_real_paths(specification.images);
  for (const db::Image& image : profile.images) images.push_back(judge(wanted_images, image.path));
  std::vector<Verdict> threads;
  const List wanted_applications = with_real_paths(specification.applications);
  const List cgroups = cgroup_patterns(specification);
  for (const db::Thread& thread : profile.threads.values()) {
    threads.push_back(judge(wanted_applications, thread.application));
    threads.back().allowed &=
        allows_number(specification.pids, thread.pid) && allows_number(specification.tids, thread.tid) &&
        (allows_text(specification.processes, thread.process) ||
         allows_text(specification.processes, std::string(base_name(thread.application)))) &&
        allows_text(specification.thread_names, thread.name) && allows_text(cgroups, thread.cgroup);
  }
  std::vector<bool> events;
  for (const ProfileEvent& entry : profile.events) {
    const db::Event& event = entry.run.event;
    const auto is_its_name = [&](const std::string& name) {
      return equal_ignoring_case(trim(name), event.name);
    };
    events.push_back(
        (specification.events.empty() || std::ranges::any_of(specification.events, is_its_name)) &&
        allows_number(specification.counts, event.period) &&
        allows_text(specification.core_types, event.core_type) &&
        allows_number(specification.unit_masks, event.unit_mask));
  }
  const auto is_dropped_at = [&](const Row& row, uint32_t node) {
    const Verdict image = images[profile.frame_of(node).image];
    const Verdict thread = threads[row.thread];
    return !(events[row.event] && image.allowed && thread.allowed && (image.is_named || thread.is_named) &&
             allows_number(specification.cpus, row.cpu));
  };
  const auto is_dropped = [&](const Row& row) { return is_dropped_at(row, row.node); };
  std::erase_if(profile.arcs,
                [&](const Row& arc) { return is_dropped_at(arc, profile.nodes[arc.node].parent); });
  if (std::ranges::all_of(profile.rows, is_dropped)) {
    throw Error("no samples selected", sformat("'{}' matches nothing", join(specification.words, " ")),
                describe_contents(profile));
  }
  std::erase_if(profile.rows, is_dropped);
}

}  // namespace opaline
