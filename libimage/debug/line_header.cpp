#include "libimage/debug/line_header.h"

#include <dwarf.h>

#include <vector>

namespace opaline {
namespace {

// One field of each entry in the list of directories or of files.
struct Field {
  uint64_t meaning = 0;
  uint64_t form = 0;
};

std::vector<Field> take_fields(ByteCursor& table) {
  std::vector<Field> fields(table.next<uint8_t>());
  for (Field& field : fields) field = {table.uleb128(), table.uleb128()};
  return fields;
}

// Nullopt at the end of the table, and for a form of unknown size.
std::optional<std::string_view> take_value(ByteCursor& table, uint64_t form, size_t offset_size) {
  const std::string_view start = table.rest();
  switch (form) {
    case DW_FORM_string:
      table.take(table.c_string().size() + 1);
      break;
    case DW_FORM_strp:
    case DW_FORM_line_strp:
      table.take(offset_size);
      break;
    case DW_FORM_udata:
      table.uleb128();
      break;
    case DW_FORM_data16:
      table.take(16);
      break;
    default:
      return std::nullopt;
  }
  if (table.overran()) return std::nullopt;
  return start.substr(0, start.size() - table.rest().size());
}

}  // namespace

std::optional<std::string> digest_in_line_table(ByteCursor table, uint64_t file) {
  const size_t offset_size = table.u32() == UINT32_MAX ? 8 : 4;
  if (offset_size == 8) table.take(8);
  if (table.next<uint16_t>() != 5) return std::nullopt;
  table.take(2 + offset_size + 5);         // sizes, the header's length, and settings of the line program
  table.take(table.next<uint8_t>() - 1U);  // the lengths of its opcodes

  for (const bool is_list_of_files : {false, true}) {
    const std::vector<Field> fields = take_fields(table);
    const uint64_t entries = table.uleb128();
    if (fields.empty()) return std::nullopt;
    for (uint64_t entry = 0; entry < entries; ++entry) {
      for (const Field& field : fields) {
        const auto value = take_value(table, field.form, offset_size);
        if (!value) return std::nullopt;
        if (is_list_of_files && entry == file && field.meaning == DW_LNCT_MD5) return std::string(*value);
      }
    }
  }
  return std::nullopt;
}

}  // namespace opaline
