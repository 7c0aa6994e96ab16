#include "libimage/unwind/decoders/code_reader.h"

namespace opaline {

// Only MIPS has big-endian instructions where its data is big-endian.
CodeReader::CodeReader(const ElfFile& file)
    : file_(file), order_(file.header().e_machine == EM_MIPS ? file.byte_order() : std::endian::little) {}

void CodeReader::turn_to(uint64_t page_number) {
  constexpr size_t kMostPages = 64;
  if (pages_.size() == kMostPages && !pages_.contains(page_number)) pages_.clear();
  std::string& page = pages_[page_number];
  if (page.empty()) {
    page.resize(kPageSize + kWindow);
    const uint64_t page_start = page_number * kPageSize;
    for (const CodeSegment& segment : file_.code_segments()) {
      const uint64_t start = std::max(page_start, segment.address);
      if (start - page_start >= page.size() || start - segment.address >= segment.size) continue;
      const auto position = static_cast<size_t>(start - page_start);
      const std::string code = file_.read_address(start, page.size() - position);
      page.replace(position, code.size(), code);
    }
  }
  page_number_ = page_number;
  page_ = page;
}

}  // namespace opaline
