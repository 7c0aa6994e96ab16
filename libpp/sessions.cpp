#include "libpp/sessions.h"

#include <algorithm>
#include <cerrno>

#include "libpp/archive.h"
#include "libpp/oprofile_session.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/text.h"

namespace opaline {
namespace {

std::string find_profile(const std::string& session_directory, const std::string& name) {
  if (name.starts_with('.') || name.starts_with('/')) return name;
  const std::string samples = session_directory + "/samples";
  list_directory(session_directory);  // makes an NFS client look again
  auto names = list_directory(samples);
  if (!names && errno != ENOENT) throw file_error("cannot read " + samples, errno);
  if (!names) {
    throw Error(
        "no profile in " + session_directory,
        is_directory(session_directory) ? "it has no 'samples' directory" : "there is no such directory",
        "record one with operf, or give the directory that operf wrote with --session-dir");
  }
  if (is_directory(samples + "/" + name)) return samples + "/" + name;
  std::erase_if(*names, [&](const std::string& other) {
    return other.starts_with('.') || !is_directory(samples + "/" + other);
  });
  throw Error(sformat("no profile '{}' in {}", name, session_directory),
              names->empty() ? "it holds none" : "it holds " + join(*names, ", "),
              names->empty() ? "record one with operf" : "choose with session:NAME");
}

}  // namespace

std::string default_session_directory() {
  return is_directory("oprofile_data") || !is_directory("/var/lib/oprofile")
             ? real_path(".") + "/oprofile_data"
             : "/var/lib/oprofile";
}

std::string session_in_archive(const std::string& archive) {
  std::string usual = archive + std::string(kArchiveSession);
  for (const std::string& file : is_directory(usual) ? std::vector<std::string>() : list_tree(archive)) {
    const size_t samples = file.rfind("/samples/", file.find('{'));
    if (file.find("/{dep}/") != std::string::npos && samples != std::string::npos)
      return sformat("{}/{}", archive, file.substr(0, samples));
  }
  return usual;
}

Profile load_profile(const std::string& session_directory, const Specification& specification,
                     const std::string& root, const Notify& notify) {
  std::vector<std::string> names =
      specification.sessions.empty() ? Specification::List{"current"} : specification.sessions;
  std::erase_if(names, [&](const std::string& name) {
    return std::ranges::count(specification.excluded_sessions, name) != 0;
  });
  if (names.empty()) throw Error("no samples selected", "session-exclude: leaves no profile");

  Profile profile;
  db::DatabaseReader reader([&](db::Segment&& segment) { profile.add_segment(std::move(segment)); },
                            [&](const std::string& notice) { profile.add_notice(notice); });
  for (const std::string& name : names) {
    const std::string directory = find_profile(session_directory, name);
    if (std::ranges::count(profile.directories, directory) != 0) continue;
    reader.read_directory(profile.directories.emplace_back(directory));
    if (!is_oprofile_profile(directory)) continue;
    for (db::Segment& segment : read_oprofile_profile(directory, root, notify))
      profile.add_segment(std::move(segment));
  }
  for (const db::RunOutcome& outcome : reader.runs()) profile.add_outcome(outcome);
  profile.finish();
  std::ranges::for_each(profile.notices, notify);

  if (profile.rows.empty()) {
    const std::string failure = "no samples in " + join(profile.directories, ", ");
    if (profile.events.empty()) throw Error(failure, "there is no readable database", "record again");
    if (!profile.is_complete)
      throw Error(failure, "none had been flushed", "if it is still recording, try again in a second");
    throw Error(failure, "the run was too short, or too idle, for the rate",
                "run for longer, or raise operf's --frequency");
  }
  select_rows(profile, specification);
  return profile;
}

}  // namespace opaline
