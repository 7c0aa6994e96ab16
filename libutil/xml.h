#pragma once

#include <string>
#include <string_view>

#include "libutil/text.h"

namespace opaline {

// Any bytes, as the content of an element or an attribute.
inline std::string xml_text(std::string_view raw) {
  std::string text;
  for (const char c : printable(raw)) {
    switch (c) {
      case '<':
        text += "&lt;";
        break;
      case '>':
        text += "&gt;";
        break;
      case '&':
        text += "&amp;";
        break;
      case '"':
        text += "&quot;";
        break;
      case '\'':
        text += "&apos;";
        break;
      default:
        text += c;
    }
  }
  return text;
}

}  // namespace opaline
