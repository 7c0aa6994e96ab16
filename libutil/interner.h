#pragma once

#include <tsl/robin_map.h>
#include <tsl/robin_set.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>
#include <vector>

namespace opaline {

// Spreads integers over the low bits, which are all that the hash tables look at.
inline uint64_t hash_part(uint64_t value) {
  value *= 0x9e3779b97f4a7c15;
  return value ^ (value >> 32);
}
inline uint64_t hash_part(std::string_view text) { return std::hash<std::string_view>()(text); }

template <typename... Parts>
size_t hash_of(const Parts&... parts) {
  uint64_t hash = 0;
  ((hash = hash_part(hash * 31 + hash_part(parts))), ...);
  return static_cast<size_t>(hash);
}

// For integers, pointers, strings, and types with a `hash()` member.
struct Hash {
  template <typename T>
  size_t operator()(const T& value) const {
    if constexpr (requires { value.hash(); }) {
      return value.hash();
    } else if constexpr (std::is_pointer_v<T> || std::is_enum_v<T>) {
      return hash_of(std::hash<T>()(value));
    } else {
      return hash_of(value);
    }
  }
};

template <typename Key, typename Value>
using HashMap = tsl::robin_map<Key, Value, Hash>;
template <typename Key>
using HashSet = tsl::robin_set<Key, Hash>;

template <typename T>
void move_to_end(std::vector<T>& table, std::vector<T> added) {
  if (table.empty()) return table.swap(added);
  table.insert(table.end(), std::make_move_iterator(added.begin()), std::make_move_iterator(added.end()));
}

// Numbers distinct values from 0, in order of arrival. The index holds only ids, so that a value is stored
// once.
template <typename T>
class Interner {
 public:
  Interner() { index_.max_load_factor(0.75F); }

  uint32_t intern(const T& value) {
    const size_t hash = Hash()(value);
    if (const auto found = index_.find(value, hash); found != index_.end()) return found->value;
    values_->push_back(value);
    index_.insert(Id{size() - 1});
    return size() - 1;
  }

  [[nodiscard]] std::optional<uint32_t> find(const T& value) const {
    const auto found = index_.find(value);
    return found == index_.end() ? std::nullopt : std::optional(found->value);
  }

  void reserve(size_t count) {
    values_->reserve(count);
    if (count > size()) index_.reserve(count);
  }

  const T& operator[](uint32_t id) const { return (*values_)[id]; }
  [[nodiscard]] const std::vector<T>& values() const { return *values_; }
  [[nodiscard]] uint32_t size() const { return static_cast<uint32_t>(values_->size()); }
  // Leaves out what the values own, such as long strings.
  [[nodiscard]] size_t memory() const { return values_->size() * (sizeof(T) * 3 / 2 + 24); }

  // Keeps the room, since growing is most of the cost of filling.
  void clear() {
    values_->clear();
    index_.clear();
  }

 private:
  struct Id {
    uint32_t value;
  };
  // Both the hash and the equality of the index.
  struct ByValue {
    using is_transparent = void;
    const std::vector<T>* values;
    size_t operator()(Id id) const { return Hash()((*values)[id.value]); }
    size_t operator()(const T& value) const { return Hash()(value); }
    bool operator()(Id a, Id b) const { return a.value == b.value; }
    bool operator()(Id id, const T& value) const { return (*values)[id.value] == value; }
  };
  struct Hasher : ByValue {};
  struct Equal : ByValue {};

  // On the heap, so that the index's pointer to it survives a move.
  std::unique_ptr<std::vector<T>> values_ = std::make_unique<std::vector<T>>();
  tsl::robin_set<Id, Hasher, Equal, std::allocator<Id>, true> index_{0, Hasher{{values_.get()}},
                                                                     Equal{{values_.get()}}};
};

}  // namespace opaline
