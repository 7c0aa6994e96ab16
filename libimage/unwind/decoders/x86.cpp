// x86-64 and i386.
#include <optional>
#include <string_view>

#include "libimage/unwind/decoders/decoders.h"

namespace opaline {
namespace {

// What follows each opcode:
//   .  nothing        m  a ModRM byte    b  a byte        B  ModRM and a byte    w  two bytes
//   a  an address     v  a whole word    z  a word of at most 32 bits            Z  ModRM and such a word
//   g  ModRM, and for `test` an operand  p  it is a prefix                       x  programs do not use it
constexpr std::string_view kOneByteForms =
    "mmmmbzxxmmmmbzxx"
    "mmmmbzxxmmmmbzxx"
    "mmmmbzpxmmmmbzpx"
    "mmmmbzpxmmmmbzpx"
    "................"
    "................"
    "xxxmppppzZbBxxxx"
    "bbbbbbbbbbbbbbbb"
    "BZxBmmmmmmmmmmmm"
    "..........x....."
    "aaaa....bz......"
    "bbbbbbbbvvvvvvvv"
    "BBw.xxBZx.xxxbxx"
    "mmmmxxx.mmmmmmmm"
    "bbbbxxxxzzxbxxxx"
    "pxppx.gg......mm";
constexpr std::string_view kTwoByteForms =
    "mmmmx.xxxxxxxm.B"
    "mmmmmmmmmmmmmmmm"
    "xxxxxxxxmmmmmmmm"
    "x.x..xxxxxxxxxxx"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmm"
    "BBBBmmm.mmmmmmmm"
    "zzzzzzzzzzzzzzzz"
    "mmmmmmmmmmmmmmmm"
    "xx.mBmmmxxxmBmmm"
    "mmmmmmmmmxBmmmmm"
    "mmBmBBBm........"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmx";

constexpr uint32_t kTwoByte = 0x0f00;
constexpr uint32_t kOtherMap = 0xffff;  // vector instructions and the like, of which only the size matters
constexpr size_t kLongest = 15;
constexpr uint8_t kScratchSlot = kRegisterSlots - 1;  // no register has it
constexpr unsigned kSpNumber = 4;
constexpr unsigned kBpNumber = 5;

// An instruction, split into its parts. Registers are numbered as in the encoding.
class Fields {
 public:
  Fields(std::string_view bytes, bool in_long_mode)
      : is_long_mode(in_long_mode), cursor_(bytes, std::endian::little) {
    const char form = read_opcode();
    if (std::string_view("mBZg").find(form) != std::string_view::npos) read_modrm();
    read_immediate(form);
    size = static_cast<uint8_t>(bytes.size() - cursor_.rest().size());
    is_valid =
        form != 'x' && form != 'p' && size <= kLongest && !bytes.starts_with(std::string_view("\0\0", 2));
  }

  [[nodiscard]] bool is_word_sized() const { return is_long_mode ? has_bit(rex, 3) : !has_size_prefix; }
  [[nodiscard]] unsigned register_in_opcode() const { return bits(opcode, 0, 3) | bits(rex, 0, 1) << 3; }

  bool is_long_mode;
  bool is_valid = false;
  bool has_size_prefix = false;
  uint8_t size = 0;
  uint32_t rex = 0;
  uint32_t opcode = 0;
  unsigned reg = 0;
  std::optional<unsigned> direct;  // the other operand, if it is a register
  std::optional<unsigned> base;    // or else the parts of its address
  bool has_index = false;
  int32_t displacement = 0;
  int32_t immediate = 0;

 private:
  uint32_t next() { return cursor_.next<uint8_t>(); }

  char read_opcode() {
    opcode = next();
    while (kOneByteForms[opcode] == 'p' || (is_long_mode && opcode >> 4 == 4)) {
      has_size_prefix |= opcode == 0x66;
      has_address_prefix_ |= opcode == 0x67;
      rex = opcode >> 4 == 4 ? opcode : 0;
      opcode = next();
    }
    const uint32_t following = ByteCursor(cursor_).next<uint8_t>();
    const bool may_be_vex = is_long_mode || following >= 0xc0;
    if (opcode == 0xc5 && may_be_vex) return read_vector_opcode(1, 1);
    if (opcode == 0xc4 && may_be_vex) return read_vector_opcode(2, bits(following, 0, 5));
    if (opcode == 0x62 && may_be_vex) return read_vector_opcode(3, bits(following, 0, 3));
    if (opcode == 0x8f && bits(following, 0, 5) >= 8) return read_vector_opcode(2, bits(following, 0, 5));
    if (opcode != 0x0f) return kOneByteForms[opcode];
    if (following == 0x38 || following == 0x3a) return read_vector_opcode(1, following == 0x38 ? 2 : 3);
    opcode = kTwoByte | next();
    return kTwoByteForms[following];
  }

  char read_vector_opcode(size_t prefix_size, uint32_t map) {
    constexpr std::string_view kFormsByMap = "x.mBxmmxBmZ";
    cursor_.take(prefix_size);
    const uint32_t code = next();
    opcode = kOtherMap;
    if (map == 1) return kTwoByteForms[code];
    return map < kFormsByMap.size() ? kFormsByMap[map] : 'x';
  }

  void read_modrm() {
    const uint32_t modrm = next();
    const uint32_t mode = modrm >> 6;
    const unsigned extension = bits(rex, 0, 1) << 3;
    unsigned low = bits(modrm, 0, 3);
    reg = bits(modrm, 3, 3) | bits(rex, 2, 1) << 3;
    if (mode == 3) {
      direct = low | extension;
      return;
    }
    if (low == kSpNumber) {
      const uint32_t sib = next();
      has_index = (bits(sib, 3, 3) | bits(rex, 1, 1) << 3) != kSpNumber;
      low = bits(sib, 0, 3);
    }
    if (mode != 0 || low != kBpNumber) base = low | extension;
    if (mode == 1) displacement = as_signed(next(), 8);
    if (mode == 2 || !base) displacement = cursor_.next<int32_t>();
  }

  void read_immediate(char form) {
    if (form == 'g' && reg % 8 < 2) form = has_bit(opcode, 0) ? 'z' : 'b';
    const bool is_word = form == 'z' || form == 'Z' || form == 'v';
    if (form == 'b' || form == 'B') {
      immediate = as_signed(next(), 8);
    } else if (form == 'a') {
      cursor_.take(is_long_mode && !has_address_prefix_ ? 8 : 4);
    } else if (form == 'v' && has_bit(rex, 3)) {
      cursor_.take(8);
    } else if (form == 'w' || (is_word && has_size_prefix && !has_bit(rex, 3))) {
      immediate = cursor_.next<uint16_t>();
    } else if (is_word) {
      immediate = cursor_.next<int32_t>();
    }
  }

  ByteCursor cursor_;
  bool has_address_prefix_ = false;
};

class Decoder {
 public:
  Decoder(const Fields& fields, uint64_t address, Instruction& out)
      : in_(fields), next_(address + fields.size), out_(out) {}

  void decode() {
    out_.size = in_.size;
    if (!in_.is_valid) {
      out_.flow = Flow::kStop;
    } else if (is_padding()) {
      out_.flow = Flow::kPadding;
    } else if (!decode_flow() && !decode_stack()) {
      decode_data();
    }
  }

 private:
  [[nodiscard]] uint8_t slot(unsigned number) const {
    constexpr std::array<uint8_t, 8> kLongModeSlots = {0, 2, 1, 3, 7, 6, 4, 5};
    return in_.is_long_mode && number < 8 ? kLongModeSlots[number] : static_cast<uint8_t>(number);
  }

  [[nodiscard]] bool is_padding() const {
    const bool is_idle_lea = in_.opcode == 0x8d && in_.base == in_.reg && !in_.has_index &&
                             in_.displacement == 0 && in_.is_word_sized();
    return (in_.opcode == 0x90 && in_.rex == 0) || in_.opcode == (kTwoByte | 0x1f) || is_idle_lea;
  }

  void push(uint8_t source) { out_.transfer(false, {source}, word_, sp_, -word_, Indexing::kUpdateBefore); }
  void pop(uint8_t result) {
    out_.transfer(true, {result}, word_, sp_, word_,
                  result == sp_ ? Indexing::kOffset : Indexing::kUpdateAfter);
  }

  bool decode_flow() {
    const uint32_t opcode = in_.opcode;
    const uint64_t target = displaced(next_, in_.immediate);
    if (opcode >> 4 == 7 || opcode >> 4 == (kTwoByte | 0x80) >> 4 || (opcode >= 0xe0 && opcode <= 0xe3)) {
      out_.go(Flow::kBranch, target);
    } else if (opcode == 0xe9 || opcode == 0xeb) {
      out_.go(Flow::kJump, target);
    } else if (opcode == 0xe8 && target == next_) {  // to learn its own address
      push(kNoSlot);
    } else if (opcode == 0xe8) {
      out_.go(Flow::kCall, target);
    } else if (opcode == 0xc2 || opcode == 0xc3) {
      out_.flow = Flow::kReturn;
      pop(in_.is_long_mode ? 16 : 8);
      out_.arguments_popped = static_cast<uint16_t>(in_.immediate);
    } else if (opcode == 0xff && in_.reg % 8 == 2) {
      out_.flow = Flow::kIndirectCall;
    } else if (opcode == 0xff && in_.reg % 8 == 4) {
      // i386 reaches its global offset table through EBX.
      const bool is_global = !in_.base || (!in_.is_long_mode && in_.base == 3U && in_.size == 6);
      out_.flow = !in_.direct && !in_.has_index && is_global ? Flow::kTailCall : Flow::kIndirectJump;
    } else {
      return false;
    }
    return true;
  }

  bool decode_stack() {
    const uint32_t opcode = in_.opcode;
    if (opcode >> 3 == 0x50 >> 3) {
      push(slot(in_.register_in_opcode()));
    } else if (opcode >> 3 == 0x58 >> 3) {
      pop(slot(in_.register_in_opcode()));
    } else if (opcode == 0xff && in_.reg % 8 == 6 && in_.base && !in_.has_index) {
      out_.transfer(true, kScratchSlot, slot(*in_.base), in_.displacement);
      push(kScratchSlot);
    } else if (opcode == 0x68 || opcode == 0x6a || opcode == 0x9c || (opcode == 0xff && in_.reg % 8 == 6)) {
      push(kNoSlot);
    } else if (opcode == 0x8f || opcode == 0x9d) {
      pop(kNoSlot);
    } else if (opcode == 0xc9) {  // leave
      out_.add(sp_, slot(kBpNumber), 0);
      pop(slot(kBpNumber));
    } else {
      return false;
    }
    return true;
  }

  // The register that an instruction on more than a byte writes, for the common ones.
  [[nodiscard]] std::optional<unsigned> result() const {
    const uint32_t opcode = in_.opcode;
    const bool is_arithmetic = opcode < 0x38;  // `cmp` follows
    if ((is_arithmetic && opcode % 8 == 1) || opcode == 0x89 || opcode == 0xc7 || opcode == 0xc1)
      return in_.direct;
    if ((opcode == 0x81 || opcode == 0x83) && in_.reg % 8 != 7) return in_.direct;
    if ((is_arithmetic && opcode % 8 == 3) || opcode == 0x8b || opcode == 0x8d || opcode == 0x63 ||
        opcode >> 4 == (kTwoByte | 0x40) >> 4)
      return in_.reg;
    if (opcode >> 3 == 0xb8 >> 3) return in_.register_in_opcode();
    return std::nullopt;
  }

  void decode_data() {
    const uint32_t opcode = in_.opcode;
    const bool is_word = in_.is_word_sized();
    const bool has_plain_address = is_word && in_.base && !in_.has_index;
    const std::optional<unsigned> written = result();
    const uint8_t changed = written ? slot(*written) : kNoSlot;
    const uint8_t source = slot(written == in_.reg ? in_.direct.value_or(0) : in_.reg);
    if ((opcode == 0x89 || opcode == 0x8b) && has_plain_address) {
      out_.transfer(opcode == 0x8b, slot(in_.reg), slot(*in_.base), in_.displacement);
    } else if ((opcode == 0x89 || opcode == 0x8b) && is_word && in_.direct) {
      out_.add(changed, source, 0);
    } else if (opcode == 0x8d && has_plain_address) {
      out_.add(changed, slot(*in_.base), in_.displacement);
    } else if ((opcode == 0x81 || opcode == 0x83) && is_word && (in_.reg % 8 == 0 || in_.reg % 8 == 5)) {
      out_.add(changed, changed, with_sign(in_.reg % 8 == 0, static_cast<uint32_t>(in_.immediate)));
    } else if ((opcode == 0x87 && in_.direct) || opcode >> 3 == 0x90 >> 3) {  // xchg
      out_.forget(slot(in_.reg));
      out_.forget(slot(in_.direct.value_or(in_.register_in_opcode())));
    } else {
      out_.forget(changed);
    }
  }

  const Fields& in_;
  uint64_t next_;
  Instruction& out_;
  int32_t word_ = in_.is_long_mode ? 8 : 4;
  uint8_t sp_ = slot(kSpNumber);
};

Instruction decode(CodeReader& code, uint64_t address, bool is_long_mode) {
  Instruction out;
  Decoder(Fields(code.bytes(address), is_long_mode), address, out).decode();
  return out;
}

}  // namespace

Instruction decode_x86_64(CodeReader& code, uint64_t address) { return decode(code, address, true); }
Instruction decode_i386(CodeReader& code, uint64_t address) { return decode(code, address, false); }

}  // namespace opaline
