// Profile specifications: which sessions to read, and which of their samples to report.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "libdb/model.h"

namespace opaline {

// A sample is used if it satisfies every term. An empty list allows everything.
struct Specification {
  using List = std::vector<std::string>;

  List words;  // as typed
  List archive;
  List sessions;
  List excluded_sessions;
  List applications;
  List images;
  List excluded_images;
  List applications_or_images;
  List events;
  List counts;
  List unit_masks;
  List pids;
  List tids;
  List cpus;
  List core_types;
  List processes;
  List thread_names;
  List cgroups;
  List containers;
  List hosts;
  List labels;
  List since;  // of these two, the last holds
  List until;

  [[nodiscard]] bool has_period() const { return !since.empty() || !until.empty(); }
  // Throws Error for a bad time.
  [[nodiscard]] db::Period period(int64_t now) const;
};

// Shell patterns for the cgroups that `cgroup:` and `container:` select.
Specification::List cgroup_patterns(const Specification& specification);

// Throws Error for a malformed term.
Specification parse_specification(std::span<const std::string> words);

// The words for A and for B in `COMMON { A } { B }`; nullopt without braces. Throws Error for stray ones.
std::optional<std::pair<Specification::List, Specification::List>> split_comparison(
    std::span<const std::string> words);

}  // namespace opaline
