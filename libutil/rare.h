#pragma once

#include <memory>

namespace opaline {

// A value that is nearly always the default, and then takes only the room of a pointer.
template <typename T>
class Rare {
 public:
  Rare() = default;
  explicit Rare(T value) : value_(value == T() ? nullptr : std::make_shared<const T>(std::move(value))) {}

  [[nodiscard]] bool is_default() const { return !value_; }
  const T& operator*() const {
    static const T kDefault;
    return value_ ? *value_ : kDefault;
  }
  const T* operator->() const { return &**this; }
  bool operator==(const Rare& other) const { return **this == *other; }

 private:
  std::shared_ptr<const T> value_;
};

}  // namespace opaline
