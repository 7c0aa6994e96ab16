// opreport: says where the time went.
#include <algorithm>
#include <array>

#include "libpp/comparison.h"
#include "libpp/folded_format.h"
#include "libpp/table_views.h"
#include "libpp/text_format.h"
#include "libpp/xml_format.h"
#include "libutil/error.h"
#include "pp/command_line.h"

namespace opaline {
namespace {

using Value = const std::string&;

enum class Format : uint8_t { kText, kCsv, kJson, kFolded, kXml };
constexpr auto kFormats = std::to_array<std::string_view>({"text", "csv", "json", "folded", "xml"});
constexpr auto kSortKeys =
    std::to_array<std::string_view>({"sample", "image", "app-name", "symbol", "debug", "vma"});
constexpr auto kDirections = std::to_array<std::string_view>({"top-down", "bottom-up"});
constexpr double kTreeThreshold = 0.5;

class Opreport {
 public:
  int run(int argc, char** argv) {
    options_.threshold = -1;
    if (!command_.parse(argc, argv, own_options())) return 0;
    const auto sides = split_comparison(command_.words);
    settle_options(sides.has_value());
    Report report = command_.load(sides ? sides->second : command_.words);
    Output out(output_path_);
    const auto make_table = [&] {
      return (format_ == Format::kCsv ? make_csv_writer : make_json_writer)(report, out);
    };
    if (sides) {
      Report baseline = command_.load(sides->first);
      format_ == Format::kText ? write_comparison_text(baseline, report, out)
                               : write_comparison_table(baseline, report, *make_table());
    } else if (format_ == Format::kFolded) {
      write_folded(report, out);
    } else if (format_ == Format::kXml) {
      write_xml(report, {command_.command_line, command_.words, call_graph_}, out);
    } else if (format_ == Format::kText) {
      write_text(report, out);
    } else {
      write_table(report, *make_table());
    }
    out.finish();
    return 0;
  }

 private:
  std::vector<Option> own_options() {
    std::vector<Option> own = {
        flag_option("symbols", 'l', "a row for each function", symbols_),
        flag_option("details", 'd', "also a row for each address", options_.details),
        flag_option("callgraph", 'c', "each function with its callers and callees", call_graph_),
        {"tree", 0, "[top-down|bottom-up]", "the call tree, with total and self shares",
         [this](Value name) {
           tree_ = static_cast<TreeDirection>(name.empty() ? 0 : choose("--tree", name, kDirections));
         }},
        flag_option("inline", 0, "show inlined functions as frames of their own", options_.naming.inlined),
        flag_option("debug-info", 'g', "add the source file and line", options_.naming.lines),
        flag_option("show-address", 'w', "add the address", options_.show_address),
        flag_option("accumulated", 'a', "add running totals", options_.accumulated),
        {"sort", 's', "LIST", "order by sample, image, app-name, symbol, debug or vma",
         [this](Value list) {
           for (const std::string& key : split_list(list))
             options_.sort.push_back(static_cast<SortKey>(choose("--sort", key, kSortKeys)));
         }},
        flag_option("reverse-sort", 'r', "reverse the order", options_.reverse_sort),
        flag_option("long-filenames", 'f', "show whole paths", options_.long_filenames),
        flag_option("global-percent", '%', "nested rows are shares of the grand total",
                    options_.global_percent),
        {"no-header", 'n', nullptr, "leave out the preamble and the titles",
         [this](Value) { options_.header = false; }},
        {"format", 0, "text|csv|json|folded|xml", "the output format",
         [this](Value name) { format_ = static_cast<Format>(choose("--format", name, kFormats)); }},
        {"xml", 'X', nullptr, "the same as --format=xml", [this](Value) { format_ = Format::kXml; }},
        text_option("output-file", 'o', "FILE", "write the report there", output_path_),
    };
    std::ranges::move(command_.shared_options({"include-symbols", "exclude-symbols", "exclude-dependent",
                                               "threshold", "merge", "demangle"}),
                      std::back_inserter(own));
    return own;
  }

  void settle_options(bool compares) {
    const bool is_xml = format_ == Format::kXml;
    const bool is_folded = format_ == Format::kFolded;
    options_.show_address |= options_.details;
    options_.naming.callers = call_graph_ || tree_ || is_folded;
    options_.needs_names = symbols_ || is_xml || compares || options_.details || options_.naming.callers ||
                           options_.naming.inlined;
    options_.filters_blocks = call_graph_ && !is_folded;
    if (options_.threshold < 0) options_.threshold = tree_ ? kTreeThreshold : 0;

    const bool needs_symbols = options_.naming.lines || options_.show_address || options_.accumulated ||
                               !options_.included_symbols.empty() || !options_.excluded_symbols.empty() ||
                               std::ranges::count(options_.sort, SortKey::kAddress) != 0;
    refuse_if(needs_symbols && !options_.needs_names,
              "-g, -w, -a, -i, -e and --sort=vma apply to a list of symbols", "add --symbols");
    refuse_if(options_.details && options_.naming.callers,
              "--details cannot go with --callgraph, --tree or folded stacks", "choose one");
    refuse_if(compares && (options_.details || options_.naming.callers || is_xml),
              "a comparison is a list of symbols, as text, CSV or JSON",
              "leave out the other views and formats");
    refuse_if(is_xml && (tree_ || options_.accumulated || options_.global_percent),
              "XML has no tree and no percentages", "leave out --tree, --accumulated and --global-percent");
    if (is_xml) options_.sort.clear();
    refuse_if(call_graph_ && tree_, "--callgraph cannot go with --tree", "choose one");
    refuse_if(options_.exclude_dependent && options_.merging.libraries,
              "--exclude-dependent cannot go with --merge=lib", "choose one");
    refuse_if(options_.global_percent && symbols_ && !options_.details && !call_graph_,
              "--global-percent applies to nested rows", "add --details or --callgraph");
  }

  void write_text(Report& report, Output& out) const {
    if (tree_) return write_tree_text(report, *tree_, out);
    if (call_graph_) return write_call_graph_text(report, out);
    options_.needs_names ? write_symbols_text(report, out) : write_summary_text(report, out);
  }

  void write_table(Report& report, TableWriter& table) const {
    if (tree_) {
      write_tree_table(report, *tree_, table);
    } else if (call_graph_) {
      write_call_graph_table(report, table);
    } else {
      options_.needs_names ? write_symbols_table(report, table) : write_summary_table(report, table);
    }
    table.finish();
  }

  ReportCommand command_{"opreport"};
  ReportOptions& options_ = command_.options;
  bool symbols_ = false;
  bool call_graph_ = false;
  std::optional<TreeDirection> tree_;
  Format format_ = Format::kText;
  std::string output_path_;
};

}  // namespace
}  // namespace opaline

int main(int argc, char** argv) {
  return opaline::run_program("opreport", 1, [&] { return opaline::Opreport().run(argc, argv); });
}
