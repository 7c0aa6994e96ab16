#include "libpp/model/selection.h"

#include <algorithm>
#include <set>

#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/text.h"

namespace opaline {
namespace {

using List = Specification::List;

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

bool allows_text(const List& patterns, const std::string& text) {
  return patterns.empty() || std::ranges::any_of(patterns, [&](const std::string& pattern) {
           return matches_pattern(pattern, text);
         });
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
