#pragma once

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <optional>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "libutil/text.h"

namespace opaline {

// RapidJSON's writer, for text of any bytes: it goes through `printable`.
class Json {
 public:
  Json() { writer_.SetMaxDecimalPlaces(6); }

  // A function is called to write the value itself.
  template <typename T>
  void value(const T& item) {
    if constexpr (std::is_invocable_v<T>) {
      item();
    } else if constexpr (std::is_same_v<T, bool>) {
      writer_.Bool(item);
    } else if constexpr (std::is_floating_point_v<T>) {
      writer_.Double(item);
    } else if constexpr (std::is_signed_v<T>) {
      writer_.Int64(item);
    } else if constexpr (std::is_unsigned_v<T>) {
      writer_.Uint64(item);
    } else {
      writer_.String(printable(item).c_str());
    }
  }
  void value(std::monostate /*nothing*/) { writer_.Null(); }
  template <typename T>
  void value(const std::optional<T>& item) {
    item ? value(*item) : value(std::monostate());
  }
  template <typename... T>
  void value(const std::variant<T...>& item) {
    std::visit([this](const auto& chosen) { value(chosen); }, item);
  }
  template <typename T>
  void value(const std::vector<T>& items) {
    begin_array();
    for (const T& item : items) value(item);
    end_array();
  }

  // Names and values in turn.
  void fields() {}
  void fields(std::string_view name, const auto& item, const auto&... rest) {
    value(name);
    value(item);
    fields(rest...);
  }
  void object(const auto&... names_and_values) {
    begin_object();
    fields(names_and_values...);
    end_object();
  }
  // A value for `fields`: the array that `write` makes of `items`.
  auto each(const auto& items, auto write) {
    return [this, &items, write] {
      begin_array();
      for (const auto& item : items) write(item);
      end_array();
    };
  }

  void begin_object() { writer_.StartObject(); }
  void end_object() { writer_.EndObject(); }
  void begin_array() { writer_.StartArray(); }
  void end_array() { writer_.EndArray(); }

  // The text since the last call.
  std::string take() {
    std::string text(buffer_.GetString(), buffer_.GetSize());
    buffer_.Clear();
    return text;
  }

 private:
  rapidjson::StringBuffer buffer_;
  rapidjson::Writer<rapidjson::StringBuffer> writer_{buffer_};
};

}  // namespace opaline
