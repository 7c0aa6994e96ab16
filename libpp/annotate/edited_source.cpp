#include "libpp/annotate/edited_source.h"

#include <sys/stat.h>

#include "libutil/clock.h"
#include "libutil/text.h"

// libiberty has it, but does not install its header.
extern "C" void* md5_buffer(const char* bytes, size_t size, void* digest);

namespace opaline {
namespace {

std::string md5_of(std::string_view bytes) {
  std::string digest(16, '\0');
  md5_buffer(bytes.data(), bytes.size(), digest.data());
  return digest;
}

bool is_newer(const std::string& source, const ElfFile::Pointer& built) {
  struct stat ours {};
  struct stat theirs {};
  return built && stat(source.c_str(), &ours) == 0 && stat(built->path().c_str(), &theirs) == 0 &&
         to_nanoseconds(ours.st_mtim) > to_nanoseconds(theirs.st_mtim);
}

}  // namespace

std::optional<std::string> explain_edit(Report& report, const db::Frame& place, const std::string& source) {
  constexpr const char* kRemedy =
      "give the version that was compiled with --search-dirs, or build and record again";
  const std::string& image = report.profile.images[place.image].path;
  const auto digest = report.binaries.source_info(place.image).source_digest_at(place.offset);
  const auto text = digest ? read_file(source) : std::nullopt;
  if (digest && text) {
    if (md5_of(*text) == *digest) return std::nullopt;
    return sformat("the source {} has changed since {} was built, so samples may be on the wrong lines; {}",
                   source, image, kRemedy);
  }
  const ImageFiles& files = report.binaries.search(place.image).files;
  if (!is_newer(source, files.binary) && !is_newer(source, files.debug)) return std::nullopt;
  return sformat("the source {} is newer than {}; if it was edited, samples may be on the wrong lines; {}",
                 source, image, kRemedy);
}

}  // namespace opaline
