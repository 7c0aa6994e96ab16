#include "libpp/table_views.h"

#include "libpp/call_graph.h"
#include "libpp/summary.h"

namespace opaline {
namespace {

Cell id_cell(uint32_t id) { return id == db::kNone ? Cell() : Cell(uint64_t{id}); }

void add_image(const Report& report, uint32_t image, TableRow& row) {
  row.emplace_back("image", report.profile.images[image].path);
  row.emplace_back("identity", report.profile.images[image].identity);
}

std::string symbol_cell(Report& report, uint32_t function) {
  const Function& entry = report.functions()[function];
  const bool is_marker = report.profile.images[entry.image].kind == db::ImageKind::kMarker &&
                         report.profile.images[entry.image].path.starts_with('[');
  return entry.symbol.empty() && !is_marker ? "(no symbol)" : report.functions().name(function);
}

TableRow symbol_cells(Report& report, SymbolKey key) {
  TableRow row = {{"application", report.grouping.application_path(key.application)}};
  add_image(report, report.functions()[key.function].image, row);
  row.emplace_back("symbol", symbol_cell(report, key.function));
  return row;
}

void add_place(const Report& report, const auto& address, const auto& source, TableRow& row) {
  if (report.options.show_address) row.emplace_back("address", sformat("0x{:x}", address()));
  if (!report.options.naming.lines) return;
  const SourceLine line = source();
  row.emplace_back("file", line.file);
  row.emplace_back("line", line.file.empty() ? Cell() : Cell(uint64_t{line.line}));
}

// Writes a row for each class that has samples.
void write_classes(const Report& report, const TableRow& subject, const Amounts& amounts,
                   TableWriter& table) {
  for (const auto& [i, amount] : amounts) {
    if (amount.samples == 0) continue;
    const SampleClass& column = report.grouping.classes()[i];
    const db::Event& event = report.profile.events[column.event].run.event;
    TableRow row = {{"event", event.name}};
    row.insert(row.end(), subject.begin(), subject.end());
    row.insert(row.end(), {{"samples", amount.samples},
                           {"percent", percent(amount, report.totals[i])},
                           {"weight", events_in(amount, event)},
                           {"tgid", id_cell(column.pid)},
                           {"tid", id_cell(column.tid)},
                           {"cpu", id_cell(column.cpu)}});
    table.add(row);
  }
}

}  // namespace

void write_summary_table(Report& report, TableWriter& table) {
  for (const ApplicationSummary& application : summarize(report)) {
    for (const ImageSummary& image : application.images) {
      TableRow row = {{"application", report.grouping.application_path(application.application)}};
      add_image(report, image.image, row);
      write_classes(report, row, image.amounts, table);
    }
  }
}

void write_symbols_table(Report& report, TableWriter& table) {
  Functions& functions = report.functions();
  for (const SymbolRow& symbol : list_symbols(report)) {
    const uint32_t function = symbol.key.function;
    const uint32_t image = functions[function].image;
    TableRow row = symbol_cells(report, symbol.key);
    for (const auto& detail : symbol.by_offset) {
      TableRow detailed = row;
      add_place(
          report, [&] { return functions.address(image, detail.first); },
          [&] { return functions.line(image, detail.first); }, detailed);
      write_classes(report, detailed, detail.second, table);
    }
    if (report.options.details) continue;
    add_place(
        report, [&] { return functions.address(function); }, [&] { return functions.line(function); }, row);
    write_classes(report, row, symbol.amounts, table);
  }
}

void write_call_graph_table(Report& report, TableWriter& table) {
  for (const CallBlock& block : list_call_graph(report, NamelessArcs::kKeep)) {
    const auto write = [&](const char* relation, const Amounts& amounts, const SymbolRow* other) {
      TableRow row = symbol_cells(report, block.self.key);
      row.emplace_back("relation", relation);
      row.emplace_back(
          "other_image",
          other == nullptr ? "" : report.profile.images[report.functions()[other->key.function].image].path);
      row.emplace_back("other_symbol", other == nullptr ? "" : symbol_cell(report, other->key.function));
      write_classes(report, row, amounts, table);
    };
    write("self", block.self.amounts, nullptr);
    write("total", block.total, nullptr);
    for (const SymbolRow& caller : block.callers) write("caller", caller.amounts, &caller);
    for (const SymbolRow& callee : block.callees) write("callee", callee.amounts, &callee);
  }
}

void write_tree_table(Report& report, TreeDirection direction, TableWriter& table) {
  const db::Amount whole = report.totals.sum();
  for (const TreeLine& line : list_call_tree(report, direction)) {
    const bool is_function = line.function != db::kNone;
    table.add({{"depth", uint64_t{line.depth}},
               {"image", is_function ? report.profile.images[report.functions()[line.function].image].path
                                     : report.grouping.application_path(line.application)},
               {"symbol", is_function ? symbol_cell(report, line.function) : ""},
               {"total_samples", line.total.samples},
               {"total_percent", percent(line.total, whole)},
               {"self_samples", line.self.samples},
               {"self_percent", percent(line.self, whole)}});
  }
}

}  // namespace opaline
