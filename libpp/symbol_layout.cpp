#include "libpp/symbol_layout.h"

#include "libpp/text_format.h"

namespace opaline {

SymbolLayout::SymbolLayout(Report& report, Output& out, std::span<const SymbolKey> listed)
    : report_(report), out_(out), running_(report.no_amounts()) {
  for (const SymbolKey key : listed) {
    shows_image_ |= !report.grouping.is_own_image(key.application, report.functions()[key.function].image);
    has_wide_addresses_ |=
        report.options.show_address && report.functions().address(key.function) > UINT32_MAX;
  }
  std::vector<uint32_t> applications(report.totals.size(), db::kNone);
  for (const Row& row : report.profile.rows) {
    const uint32_t application = report.grouping.application_of(row);
    const uint32_t earlier = std::exchange(applications[report.grouping.class_of(row)], application);
    shows_application_ |= earlier != db::kNone && earlier != application;
  }
}

void SymbolLayout::add_field(std::string_view text, size_t width) {
  line_.append(padding_, ' ').append(text);
  padding_ = text.size() < width ? width - text.size() : 1;
}

void SymbolLayout::add_address(uint64_t address) {
  add_field(sformat("{:0{}x}", address, has_wide_addresses_ ? 16 : 8), 9);
}

void SymbolLayout::add_amounts(const Amounts& amounts, const Amounts& whole, Amounts& running) {
  for (size_t i = 0; i < amounts.size(); ++i) {
    running[i] += amounts[i];
    add_field(std::to_string(amounts[i].samples), 9);
    if (report_.options.accumulated) add_field(std::to_string(running[i].samples), 14);
    add_field(format_percent(percent(amounts[i], whole[i])), 9);
    if (report_.options.accumulated) add_field(format_percent(percent(running[i], whole[i])), 11);
  }
}

void SymbolLayout::add_source(const SourceLine& source) {
  add_field(
      source.file.empty()
          ? "(no location information)"
          : sformat("{}:{}", printable(report_.options.long_filenames ? source.file : base_name(source.file)),
                    source.line),
      28);
}

void SymbolLayout::end_line() {
  out_.write(line_ += '\n');
  line_.clear();
  padding_ = 0;
}

void SymbolLayout::write_titles() {
  const ReportOptions& options = report_.options;
  if (!options.header) return;
  if (options.show_address) add_field("vma", 9);
  for (size_t i = 0; i < report_.totals.size(); ++i) {
    add_field("samples", 9);
    if (options.accumulated) add_field("cum. samples", 14);
    add_field("%", 9);
    if (options.accumulated) add_field("cum. %", 11);
  }
  if (options.naming.lines) add_field("linenr info", 28);
  if (shows_image_) add_field("image name", 25);
  if (shows_application_) add_field("app name", 25);
  add_field("symbol name", 0);
  end_line();
}

void SymbolLayout::write_symbol(const SymbolRow& row, const Amounts& whole, std::string_view indent,
                                std::string_view suffix) {
  Functions& functions = report_.functions();
  const uint32_t function = row.key.function;
  line_ = indent;
  if (report_.options.show_address) add_address(functions.address(function));
  Amounts unused = indent.empty() ? Amounts() : report_.no_amounts();
  add_amounts(row.amounts, whole, indent.empty() ? running_ : unused);
  if (report_.options.naming.lines) add_source(functions.line(function));
  if (shows_image_) add_field(report_.image_name(functions[function].image), 25);
  if (shows_application_) add_field(report_.application_name(row.key.application), 25);
  add_field(functions.name(function), 0);
  line_ += suffix;
  end_line();
}

void SymbolLayout::write_details(const SymbolRow& row) {
  Functions& functions = report_.functions();
  const uint32_t image = functions[row.key.function].image;
  Amounts running = report_.no_amounts();
  for (const auto& [offset, amounts] : row.by_offset) {
    line_ = "  ";
    add_address(functions.address(image, offset));
    add_amounts(amounts, report_.options.global_percent ? report_.totals : row.amounts, running);
    if (report_.options.naming.lines) add_source(functions.line(image, offset));
    end_line();
  }
}

}  // namespace opaline
