#include "libpp/sources/oprofile_file.h"

#include <algorithm>
#include <array>
#include <utility>

#include "libutil/bytes.h"
#include "libutil/text.h"

namespace opaline {
namespace {

constexpr std::string_view kMagic = "DAE\n";
constexpr uint32_t kOldest = 0x10;
constexpr uint32_t kNewest = 0x13;
constexpr size_t kDescriptorSize = 32;
constexpr size_t kNodeSize = 16;
constexpr size_t kBytesPerSlot = kNodeSize + 4;
constexpr uint32_t kSmallestCapacity = 128;

// Offsets in the header. The CPU's speed is the 8 bytes before `mtime`, and `callee_anon_start` follows
// `anon_start`.
struct Layout {
  uint32_t first_version;
  uint32_t last_version;
  size_t size;
  size_t mtime;
  size_t mtime_size;  // 0 where only the value can tell
  size_t anon_start;
};

constexpr std::array kLayouts = {
    Layout{0x10, 0x10, 80, 40, 8, 56}, Layout{0x10, 0x10, 72, 40, 4, 48}, Layout{0x10, 0x10, 64, 36, 4, 44},
    Layout{0x10, 0x11, 88, 40, 0, 64}, Layout{0x10, 0x11, 76, 36, 4, 56}, Layout{0x12, 0x12, 88, 40, 8, 64},
    Layout{0x12, 0x12, 80, 36, 8, 60}, Layout{0x13, 0x13, 72, 40, 8, 56}, Layout{0x13, 0x13, 64, 36, 8, 48},
};

struct Aligned {
  uint32_t first;
  uint64_t second;
};
constexpr const Layout& kNative = kLayouts[sizeof(Aligned) == 16 ? 7 : 8];

class Parser {
 public:
  explicit Parser(std::string_view bytes)
      : bytes_(bytes),
        order_(bytes.size() > 4 && bytes[4] == '\0' ? std::endian::big : std::endian::little) {}

  OprofileFile parse() {
    OprofileFile file;
    const Layout* const layout = find_layout();
    file.problem = find_problem(layout);
    if (!file.problem.empty()) return file;
    read_header(*layout, file);
    ByteCursor nodes(bytes_.substr(layout->size + kDescriptorSize + kNodeSize), order_);  // node 0 is unused
    for (uint32_t i = 1, used = word(layout->size + 4); i < used; ++i, nodes.u32())
      file.entries.push_back({nodes.u64(), nodes.u32()});
    return file;
  }

 private:
  [[nodiscard]] ByteCursor at(size_t offset) const {
    return ByteCursor(bytes_.substr(std::min(offset, bytes_.size())), order_);
  }
  [[nodiscard]] uint32_t word(size_t offset) const { return at(offset).u32(); }

  // The one after which a plausible descriptor follows.
  [[nodiscard]] const Layout* find_layout() const {
    const Layout* best = nullptr;
    for (const Layout& layout : kLayouts) {
      const uint32_t capacity = word(layout.size);
      const uint32_t used = word(layout.size + 4);
      if (word(4) < layout.first_version || word(4) > layout.last_version || !std::has_single_bit(capacity) ||
          capacity < kSmallestCapacity || used == 0 || used > capacity) {
        continue;
      }
      if (best == nullptr ||
          (bytes_.size() - kDescriptorSize) % (kSmallestCapacity * kBytesPerSlot) == layout.size)
        best = &layout;
    }
    return best;
  }

  [[nodiscard]] std::string find_problem(const Layout* layout) const {
    if (bytes_.empty()) return "is empty: OProfile could not size it, as happens on NFS and on a full disk";
    if (bytes_.find_first_not_of('\0') == std::string_view::npos)
      return "holds only zeros: OProfile's writes never reached it, as happens on NFS";
    if (!bytes_.starts_with(kMagic))
      return "is not an OProfile sample file: there is no magic number at byte 0";
    if (bytes_.size() >= 8 && (word(4) < kOldest || word(4) > kNewest)) {
      return sformat("has version 0x{:x} at byte 4, which is not that of OProfile 0.9 to 1.4", word(4));
    }
    if (layout == nullptr)
      return sformat("is damaged or cut short: no table follows its header by byte {}",
                     std::min<size_t>(bytes_.size(), 96));
    const uint64_t whole = layout->size + kDescriptorSize + uint64_t{word(layout->size)} * kBytesPerSlot;
    if (bytes_.size() < whole)
      return sformat("is cut short at byte {} of {}, as by a partial copy or a full disk", bytes_.size(),
                     whole);
    return {};
  }

  void read_header(const Layout& layout, OprofileFile& file) const {
    file.cpu_type = word(8);
    file.event = word(12);
    file.unit_mask = word(16);
    file.period = word(20);
    file.is_kernel = word(24) != 0;
    file.megahertz = at(layout.mtime - 8).next<double>();
    const bool is_wide = layout.mtime_size == 8 || (layout.mtime_size == 0 && order_ == std::endian::big &&
                                                    word(40) == 0 && word(44) > 1);
    file.mtime = is_wide ? at(layout.mtime).u64() : word(layout.mtime);
    file.is_callee_kernel =
        word(layout.mtime + (is_wide ? 8 : 4)) != 0 || (layout.mtime_size == 0 && word(48) != 0);
    file.anon_start = at(layout.anon_start).u64();
    file.callee_anon_start = at(layout.anon_start + 8).u64();
    file.is_native = &layout == &kNative && order_ == std::endian::native;
  }

  std::string_view bytes_;
  std::endian order_;
};

}  // namespace

OprofileFile parse_oprofile_file(std::string_view bytes) { return Parser(bytes).parse(); }

std::string encode_oprofile_file(const OprofileFile& file) {
  std::string bytes(kMagic);
  const auto put = [&](auto... values) { (append_integer(bytes, values, std::endian::native), ...); };
  put(kNewest, file.cpu_type, file.event, file.unit_mask, file.period, uint32_t{file.is_kernel});
  bytes.resize(kNative.mtime - 8);
  put(file.megahertz, file.mtime, uint32_t{file.is_callee_kernel});
  bytes.resize(kNative.anon_start);
  const auto used = static_cast<uint32_t>(file.entries.size() + 1);
  const uint32_t capacity = std::max(kSmallestCapacity, std::bit_ceil(used));
  put(file.anon_start, file.callee_anon_start, capacity, used);
  bytes.resize(kNative.size + kDescriptorSize + kNodeSize);

  std::vector<uint32_t> buckets(capacity);
  for (uint32_t node = 1; node < used; ++node) {
    const auto [key, count] = file.entries[node - 1];
    const auto folded = static_cast<uint32_t>(key ^ key >> 32);
    uint32_t& first_in_bucket = buckets[(folded ^ folded >> 8) & (capacity - 1)];
    put(key, count, first_in_bucket);
    first_in_bucket = node;
  }
  bytes.resize(kNative.size + kDescriptorSize + capacity * kNodeSize);
  for (const uint32_t bucket : buckets) put(bucket);
  return bytes;
}

}  // namespace opaline
