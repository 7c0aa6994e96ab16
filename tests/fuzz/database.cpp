// libFuzzer target: any bytes as a segment, and as payloads with right checksums, on to a profile.
#include "libdb/framing.h"
#include "libpp/model/profile.h"
#include "libutil/error.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace opaline;
  const std::string_view bytes(data, size);
  constexpr std::string_view kMarker = "\xf0OP\x0b";
  constexpr size_t kEnvelope = 16;
  std::string mended = db::encode_file_header({});
  for (size_t at = bytes.find(kMarker); at != std::string_view::npos && at + kEnvelope <= size;) {
    const size_t start = at + kEnvelope;
    at = bytes.find(kMarker, start);
    mended += db::frame_block(bytes.substr(start, at - start));
  }
  Profile profile;
  try {
    for (const std::string_view file : {bytes, std::string_view(mended)}) {
      db::DatabaseReader([&](db::Segment&& segment) { profile.add_segment(std::move(segment)); },
                         [](const std::string&) {})
          .read_segment("a.opal", file);
    }
  } catch (const Error&) {
    return 0;
  }
  profile.finish();
  return profile.frames_in_use(true).size() <= profile.frames.size() ? 0 : -1;
}
