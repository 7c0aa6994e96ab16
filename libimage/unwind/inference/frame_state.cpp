#include "libimage/unwind/inference/frame_state.h"

#include <algorithm>

namespace opaline {
namespace {

int32_t wrapped(int64_t number) { return static_cast<int32_t>(number); }

}  // namespace

Value Value::plus(int32_t amount) const {
  if (root == kUnknown) return {};
  Value sum = *this;
  sum.offsets[loads] = wrapped(int64_t{offsets[loads]} + amount);
  return sum;
}

std::optional<int32_t> Value::distance_from(const Value& other) const {
  const int32_t distance = wrapped(int64_t{offsets[loads]} - other.offsets[loads]);
  return root != kUnknown && other.plus(distance) == *this ? std::optional(distance) : std::nullopt;
}

Value Value::loaded() const {
  if (!is_known() || loads + 1U == offsets.size()) return {};
  return {root, static_cast<uint8_t>(loads + 1), offsets};
}

std::optional<Value> Value::address() const {
  if (loads == 0 || offsets[loads] != 0) return std::nullopt;
  return Value{root, static_cast<uint8_t>(loads - 1), offsets};
}

FrameState::FrameState(const Code& code) : cpu_(&code.cpu), set_(&code.set) {
  for (uint8_t slot = 0; slot < kRegisterSlots; ++slot) {
    if (slot != cpu_->pc) registers_[slot].root = slot;
  }
}

void FrameState::run(const Instruction& instruction) {
  for (const Effect& effect : instruction.effects()) {
    switch (effect.kind) {
      case Effect::Kind::kAdd:
        set(effect.slot, value_of(effect.base).plus(effect.amount));
        break;
      case Effect::Kind::kAddRegister:
        set(effect.slot, sum(effect));
        break;
      case Effect::Kind::kLoad:
        set(effect.slot, load(value_of(effect.base).plus(effect.amount)));
        break;
      case Effect::Kind::kStore:
        store(effect);
        break;
      case Effect::Kind::kForget:
        set(effect.slot, {});
        break;
    }
  }
}

// Other registers keep their values: code that uses one after a call knows that the callee spares it.
void FrameState::return_from_call(std::optional<int32_t> arguments_popped) {
  if (cpu_->link != kNoSlot) registers_[cpu_->link] = {Value::kUsedLink};
  set(cpu_->sp, arguments_popped ? sp().plus(*arguments_popped) : Value());
  sp_at_call_ = sp();
}

Value FrameState::sum(const Effect& effect) const {
  const Value first = value_of(effect.base);
  const Value second = value_of(effect.other);
  if (second.root == Value::kZero) return first.plus(wrapped(int64_t{second.offsets[0]} * effect.amount));
  return first.root == Value::kZero && effect.amount == 1 ? second.plus(first.offsets[0]) : Value();
}

Value FrameState::load(const Value& address) const {
  const auto word = std::ranges::find(stack_, address, &Word::address);
  return word == stack_.end() ? address.loaded() : word->value;
}

void FrameState::store(const Effect& effect) {
  constexpr size_t kMostWords = 40;  // registers are saved first
  const Value address = value_of(effect.base).plus(effect.amount);
  const bool is_through_frame_pointer =
      std::ranges::count(set_->frame_pointers, effect.base) != 0 && address.distance_from(sp());
  if (effect.base != cpu_->sp && !is_through_frame_pointer) return;
  const Value value = effect.slot == kNoSlot ? Value() : registers_[effect.slot];
  if (value.root == Value::kUsedLink)
    has_left_function_ |= address.distance_from(sp_at_call_).value_or(0) < 0;
  const bool pushes_link = effect.slot == cpu_->link && cpu_->link != kNoSlot && effect.amount < 0;
  if (pushes_link && value == Value{cpu_->link})
    has_left_function_ |= height_of_saved(cpu_->link).has_value();
  const auto word = std::ranges::find(stack_, address, &Word::address);
  if (word != stack_.end()) {
    word->value = value;
  } else if (stack_.size() < kMostWords) {
    stack_.push_back({address, value});
  }
}

void FrameState::set(uint8_t slot, const Value& value) {
  if (slot != cpu_->sp || value.is_known() || value.root == Value::kMovedStack) {
    registers_[slot] = value;
    return;
  }
  // What referred to the last such place does not refer to this one.
  std::erase_if(stack_, [](const Word& word) { return word.address.root == Value::kMovedStack; });
  std::ranges::replace_if(
      registers_, [](const Value& old) { return old.root == Value::kMovedStack; }, Value());
  registers_[slot] = {Value::kMovedStack};
}

std::optional<int32_t> FrameState::height_of(uint8_t slot) const {
  return registers_[slot].distance_from({cpu_->sp});
}

std::optional<int32_t> FrameState::height_of_saved(uint8_t slot) const {
  const auto word = std::ranges::find_if(stack_, [&](const Word& stored) {
    return stored.value == Value{slot} && stored.address.distance_from(sp()).value_or(0) >= 0;
  });
  if (word == stack_.end()) return std::nullopt;
  return word->address.distance_from({cpu_->sp});
}

bool FrameState::is_balanced() const {
  return height_of(cpu_->sp) == 0 && (cpu_->link == kNoSlot || registers_[cpu_->link] == Value{cpu_->link});
}

}  // namespace opaline
