#pragma once

#include <optional>
#include <span>
#include <string>

#include "libpp/output.h"
#include "libpp/symbol_list.h"

namespace opaline {

// OProfile's columns for a list of symbols.
class SymbolLayout {
 public:
  // Which columns there are depends on the symbols that are listed.
  SymbolLayout(Report& report, Output& out, std::span<const SymbolKey> listed);

  void write_titles();
  void write_symbol(const SymbolRow& row, const Amounts& whole, std::string_view indent = {},
                    std::string_view suffix = {});
  void write_details(const SymbolRow& row);

 private:
  void add_field(std::string_view text, size_t width);
  void add_address(uint64_t address);
  void add_amounts(const Amounts& amounts, const Amounts& whole, Amounts& running);
  void add_source(const SourceLine& source);
  void end_line();

  Report& report_;
  Output& out_;
  bool shows_image_ = false;
  bool shows_application_ = false;
  bool has_wide_addresses_ = false;
  Amounts running_;
  std::string line_;
  size_t padding_ = 0;  // owed to the last field, if another follows
};

}  // namespace opaline
