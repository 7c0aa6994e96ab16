#pragma once

#include <boost/property_tree/detail/xml_parser_utils.hpp>

#include "libutil/text.h"

namespace opaline {

// Any bytes, as the content of an element or an attribute.
inline std::string xml_text(std::string_view text) {
  return boost::property_tree::xml_parser::encode_char_entities(printable(text));
}

}  // namespace opaline
