#pragma once

#include <string>
#include <vector>

#include "libpp/report.h"

namespace opaline {

// Where an archive keeps the session, and the files that have no place of their own in it.
inline constexpr std::string_view kArchiveSession = "/var/lib/oprofile";
inline constexpr std::string_view kArchiveSpares = "/usr/lib/debug/other-builds";

struct ArchiveEntry {
  std::string source;
  std::string place;  // within the archive, starting with a slash
};

// The binaries, debug files and sample files that give the same report anywhere.
std::vector<ArchiveEntry> list_archive(Report& report, const Notify& notify);

// Throws Error, before it copies anything, if `directory` already holds one of the profiles.
void write_archive(const std::vector<ArchiveEntry>& entries, const std::string& directory);

}  // namespace opaline
