#include "libimage/unwind/arm_exidx.h"

#include "libutil/bytes.h"

namespace opaline {
namespace {

constexpr uint32_t kCannotUnwind = 1;
constexpr uint32_t kCompactModel = 0x80000000;

// Follows ARM stack operations by symbol, and so builds a rule.
class ArmRuleBuilder {
 public:
  static constexpr uint8_t kSp = 13;
  static constexpr uint8_t kLr = 14;
  static constexpr uint8_t kPc = 15;

  void move(int32_t bytes) { top_.offset += bytes; }
  void switch_to(uint8_t slot) { top_ = {slot}; }
  // `registers` has a bit for each.
  void pop(uint32_t registers);

  [[nodiscard]] int32_t moved() const { return top_.offset; }
  [[nodiscard]] bool has_popped(uint8_t slot) const { return (popped_ >> slot & 1) != 0; }
  [[nodiscard]] UnwindRule finish() const;

 private:
  Location top_{kSp};
  uint32_t popped_ = 0;
  std::array<Location, 16> places_{};
};

uint32_t word_at(const ElfFile& file, uint32_t address) {
  return ByteCursor(file.read_address(address, 4), file.byte_order()).u32();
}

// A 31-bit signed offset from the word's own place.
uint32_t follow(uint32_t place, uint32_t word) {
  return place + (((word & 0x7fffffff) ^ 0x40000000) - 0x40000000);
}

std::vector<uint8_t> instructions_of(const ElfFile& file, uint32_t place) {
  uint32_t word = word_at(file, place);
  if (word == kCannotUnwind) return {};
  if ((word & kCompactModel) == 0) word = word_at(file, place = follow(place, word));
  unsigned bytes = 3;
  uint32_t more_words = 0;
  if ((word & kCompactModel) == 0) {
    // After the address of a personality routine; GCC's and LLVM's share this layout.
    word = word_at(file, place += 4);
    more_words = word >> 24;
  } else if ((word >> 24 & 15) != 0) {
    bytes = 2;
    more_words = word >> 16 & 0xff;
  }
  std::vector<uint8_t> instructions;
  for (;; bytes = 4, word = word_at(file, place += 4)) {
    while (bytes-- > 0) instructions.push_back(static_cast<uint8_t>(word >> (8 * bytes)));
    if (more_words-- == 0) return instructions;
  }
}

// Returns false for an instruction that refuses to unwind, or is not known.
bool apply(uint8_t code, ByteCursor& operands, ArmRuleBuilder& builder) {
  if (code < 0x80) {
    builder.move(((code & 0x3f) * 4 + 4) * (code < 0x40 ? 1 : -1));
  } else if (code < 0x90) {
    const uint32_t registers = (code & 15U) << 12 | uint32_t{operands.next<uint8_t>()} << 4;
    builder.pop(registers);
    return registers != 0;
  } else if (code < 0xa0) {
    builder.switch_to(code & 15);
    return !builder.has_popped(code & 15);
  } else if (code < 0xb0) {
    builder.pop(((2U << (code & 7)) - 1) << 4 | ((code & 8) != 0 ? 1U << ArmRuleBuilder::kLr : 0));
  } else if (code == 0xb1) {
    builder.pop(operands.next<uint8_t>() & 15U);
  } else if (code == 0xb2) {
    builder.move(static_cast<int32_t>(0x204 + operands.uleb128() % (1 << 21) * 4));
  } else if (code == 0xb3 || code == 0xc8 || code == 0xc9) {
    builder.move(((operands.next<uint8_t>() & 15) + 1) * 8 + (code == 0xb3 ? 4 : 0));
  } else if ((code & 0xf8) == 0xb8 || (code & 0xf8) == 0xd0) {
    builder.move(((code & 7) + 1) * 8 + (code < 0xc0 ? 4 : 0));
  } else {
    return false;
  }
  return true;
}

void ArmRuleBuilder::pop(uint32_t registers) {
  popped_ |= registers;
  for (; registers != 0; registers &= registers - 1) {
    places_[static_cast<size_t>(std::countr_zero(registers))] = {top_.base, true, top_.offset};
    move(4);
  }
}

UnwindRule ArmRuleBuilder::finish() const {
  // Only a signal frame holds both the program counter and the link register.
  const bool is_signal = has_popped(kPc) && has_popped(kLr);
  const uint8_t source = has_popped(kPc) ? kPc : kLr;
  UnwindRule rule{is_signal ? UnwindRule::Kind::kSignal : UnwindRule::Kind::kCall,
                  has_popped(kSp) ? places_[kSp] : top_,
                  has_popped(source) ? places_[source] : Location{kLr}};
  for (uint8_t slot = 0; slot < kPc; ++slot) {
    if (has_popped(slot) && slot != kSp && slot != source) rule.saved.push_back({slot, places_[slot]});
  }
  return rule;
}

}  // namespace

std::optional<UnwindRule> decode_exidx_instructions(std::span<const uint8_t> instructions) {
  constexpr uint8_t kFinish = 0xb0;
  ByteCursor cursor({reinterpret_cast<const char*>(instructions.data()), instructions.size()});
  ArmRuleBuilder builder;
  while (!cursor.rest().empty() && std::abs(builder.moved()) < 1 << 28) {
    const auto code = cursor.next<uint8_t>();
    if (code == kFinish) break;
    if (!apply(code, cursor, builder) || cursor.overran()) return std::nullopt;
  }
  return builder.finish();
}

std::optional<UnwindRule> exidx_rule_at(const ElfFile& file, uint64_t address) {
  const GElf_Phdr* const index = file.program_header(PT_ARM_EXIDX);
  if (index == nullptr) return std::nullopt;
  const auto entry = [&](uint32_t i) { return static_cast<uint32_t>(index->p_vaddr) + i * 8; };
  uint32_t low = 0;
  for (auto high = static_cast<uint32_t>(index->p_filesz / 8); low < high;) {
    const uint32_t middle = low + (high - low) / 2;
    if ((follow(entry(middle), word_at(file, entry(middle))) & ~1U) <= address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const auto instructions = low == 0 ? std::vector<uint8_t>() : instructions_of(file, entry(low - 1) + 4);
  return instructions.empty() ? std::nullopt : decode_exidx_instructions(instructions);
}

std::vector<uint64_t> exidx_starts(const ElfFile& file) {
  const GElf_Phdr* const index = file.program_header(PT_ARM_EXIDX);
  if (index == nullptr || file.header().e_machine != EM_ARM) return {};
  const std::string entries = file.read_address(index->p_vaddr, static_cast<size_t>(index->p_filesz));
  std::vector<uint64_t> starts;
  for (size_t at = 0; at + 8 <= entries.size(); at += 8) {
    const auto word = load<uint32_t>(&entries[at], file.byte_order());
    starts.push_back(follow(static_cast<uint32_t>(index->p_vaddr + at), word) & ~1U);
  }
  return starts;
}

}  // namespace opaline
