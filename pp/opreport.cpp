// opreport: says where the time went.
#include <algorithm>
#include <array>

#include "libpp/fleet/fleet_hosts.h"
#include "libpp/fleet/fleet_source.h"
#include "libpp/formats/callgrind_format.h"
#include "libpp/formats/comparison.h"
#include "libpp/formats/folded_format.h"
#include "libpp/formats/html_format.h"
#include "libpp/formats/pprof_format.h"
#include "libpp/formats/speedscope_format.h"
#include "libpp/formats/svg_format.h"
#include "libpp/formats/table_views.h"
#include "libpp/formats/text_format.h"
#include "libpp/formats/timeline.h"
#include "libpp/formats/xml_format.h"
#include "libutil/error.h"
#include "pp/command_line.h"

namespace opaline {
namespace {

using Value = const std::string&;

// From kFolded on, a format has whole stacks and no views.
enum class Format : uint8_t {
  kText,
  kCsv,
  kJson,
  kXml,
  kFolded,
  kSvg,
  kCallgrind,
  kHtml,
  kPprof,
  kSpeedscope
};
constexpr auto kFormats = std::to_array<std::string_view>(
    {"text", "csv", "json", "xml", "folded", "svg", "callgrind", "html", "pprof", "speedscope"});
constexpr auto kFileNames = std::to_array<std::pair<const char*, Format>>({
    {"*.speedscope.json", Format::kSpeedscope},
    {"*.speedscope", Format::kSpeedscope},
    {"*.csv", Format::kCsv},
    {"*.json", Format::kJson},
    {"*.xml", Format::kXml},
    {"*.folded", Format::kFolded},
    {"*.collapsed", Format::kFolded},
    {"*.svg", Format::kSvg},
    {"*.callgrind", Format::kCallgrind},
    {"callgrind.out*", Format::kCallgrind},
    {"*.html", Format::kHtml},
    {"*.htm", Format::kHtml},
    {"*.pprof", Format::kPprof},
    {"*.pprof.gz", Format::kPprof},
    {"*.pb.gz", Format::kPprof},
});
constexpr auto kSortKeys =
    std::to_array<std::string_view>({"sample", "image", "app-name", "symbol", "debug", "vma"});
constexpr auto kDirections = std::to_array<std::string_view>({"top-down", "bottom-up"});
constexpr double kTreeThreshold = 0.5;
constexpr int64_t kTimelineSteps = 40;
constexpr int kRegressed = 2;

Format format_of_file(Value path) {
  const auto* const found = std::ranges::find_if(
      kFileNames, [&](const auto& entry) { return matches_pattern(entry.first, to_lower(base_name(path))); });
  return found == kFileNames.end() ? Format::kText : found->second;
}

class Opreport {
 public:
  int run(int argc, char** argv) {
    options_.threshold = -1;
    if (!command_.parse(argc, argv, own_options())) return 0;
    format_ = chosen_format_.value_or(format_of_file(output_path_));
    const auto sides = split_comparison(command_.words);
    check_choices(sides.has_value());
    settle_options(sides.has_value());
    out_ = Output(output_path_);
    command_.notify = [this](Value notice) {
      print_notice("opreport", notice);
      if (std::ranges::count(page_.notices, notice) == 0 && !notice.starts_with("Using "))
        page_.notices.push_back(notice);
    };
    int status = 0;
    if (by_hosts_) {
      write_hosts();
    } else if (sides) {
      status = compare(sides->first, sides->second);
    } else {
      Report report = command_.load(command_.words);
      write(report);
    }
    out_.finish();
    return status;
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
        {"timeline", 0, "[STEP]", "load over time, with the top function of each period",
         [this](Value step) {
           timeline_ = true;
           if (!step.empty())
             command_.session.resolution.step = std::max<int64_t>(parse_duration("--timeline", step), 1);
         }},
        flag_option("hosts", 0, "with --fleet, a row for each host on which the selection is hot", by_hosts_),
        {"inline", 0, nullptr, "show inlined functions as frames of their own",
         [this](Value) { inlined_ = true; }},
        {"no-inline", 0, nullptr, "do not, even in html, pprof and speedscope",
         [this](Value) { inlined_ = false; }},
        flag_option("debug-info", 'g', "add the source file and line", options_.naming.lines),
        flag_option("source", 0, "put the hot source lines in the page", with_source_),
        list_option("search-dirs", 0, "where to look for those sources", sources_.search_directories),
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
        flag_option("show-arguments", 0, "give the command's arguments in titles, if they were kept",
                    options_.shows_arguments),
        {"no-header", 'n', nullptr, "leave out the preamble and the titles",
         [this](Value) { options_.header = false; }},
        {"format", 0, "FORMAT",
         "one of text, csv, json, xml, folded, svg, callgrind, html, pprof or speedscope",
         [this](Value name) { chosen_format_ = static_cast<Format>(choose("--format", name, kFormats)); }},
        {"xml", 'X', nullptr, "the same as --format=xml", [this](Value) { chosen_format_ = Format::kXml; }},
        text_option("output-file", 'o', "FILE", "write the report there, in the format that its name tells",
                    output_path_),
        {"fail-on-regression", 0, "PERCENT",
         "in a comparison, exit with 2 if a function is really that much dearer",
         [this](Value text) { allowed_regression_ = parse_percent("--fail-on-regression", text); }},
    };
    move_to_end(own, command_.shared_options({"include-symbols", "exclude-symbols", "exclude-dependent",
                                              "threshold", "merge", "demangle", "since", "until", "fleet",
                                              "credentials", "verbose"}));
    return own;
  }

  void check_choices(bool compares) const {
    const bool is_table = format_ <= Format::kJson;
    const bool is_page = format_ == Format::kHtml;
    refuse_if((call_graph_ ? 1 : 0) + (tree_ ? 1 : 0) + (timeline_ ? 1 : 0) + (by_hosts_ ? 1 : 0) +
                      (options_.details ? 1 : 0) >
                  1,
              "--details, --callgraph, --tree, --timeline and --hosts cannot go with each other",
              "choose one");
    refuse_if(options_.details && format_ >= Format::kFolded, "--details cannot go with a format for stacks",
              "choose one");
    refuse_if(((timeline_ && !is_page) || by_hosts_) && !is_table,
              "--timeline and --hosts are for text, CSV and JSON", "choose one of those");
    refuse_if(by_hosts_ && command_.fleet.url.empty(), "--hosts is a view of a fleet", "add --fleet=URL");
    refuse_if(compares && !is_page &&
                  (!is_table || options_.details || call_graph_ || tree_ || timeline_ || by_hosts_),
              "a comparison is a list of symbols, as text, CSV or JSON, or a page",
              "leave out the other views and formats");
    refuse_if(allowed_regression_ && !compares, "--fail-on-regression needs two profiles",
              "add { session:previous } { }, or the like");
    refuse_if((with_source_ && !is_page) || (!sources_.search_directories.empty() && !with_source_),
              "--source is for the page, and --search-dirs for --source",
              "add --format=html --source, or use opannotate");
    refuse_if(format_ == Format::kXml && (tree_ || options_.accumulated || options_.global_percent),
              "XML has no tree and no percentages", "leave out --tree, --accumulated and --global-percent");
    refuse_if(options_.exclude_dependent && options_.merging.libraries,
              "--exclude-dependent cannot go with --merge=lib", "choose one");
    refuse_if(options_.global_percent && symbols_ && !options_.details && !call_graph_,
              "--global-percent applies to nested rows", "add --details or --callgraph");
    refuse_if(format_ == Format::kPprof && output_path_.empty() && isatty(STDOUT_FILENO) != 0,
              "pprof's format is not text", "add -o profile.pb.gz");
  }

  void settle_options(bool compares) {
    const bool has_stacks = format_ >= Format::kFolded;
    NamingOptions& naming = options_.naming;
    naming.inlined = inlined_.value_or(format_ >= Format::kHtml);
    naming.explain_lines = naming.lines || with_source_ || inlined_ == true;
    naming.callers = call_graph_ || tree_ || has_stacks;
    options_.show_address |= options_.details;
    options_.needs_names = symbols_ || timeline_ || by_hosts_ || format_ == Format::kXml || compares ||
                           options_.details || naming.callers || naming.inlined;
    options_.filters_blocks = call_graph_ && !has_stacks;
    if (options_.threshold < 0 || has_stacks) options_.threshold = tree_ && !has_stacks ? kTreeThreshold : 0;
    if (has_stacks) options_.merging.cpu = options_.merging.tgid = options_.merging.tid = true;
    if (format_ == Format::kXml) options_.sort.clear();
    if (format_ == Format::kCallgrind) options_.details = naming.lines;
    if (format_ == Format::kText && output_path_.empty()) options_.terminal = Terminal::of(STDOUT_FILENO);
    if (timeline_ || format_ == Format::kHtml)
      command_.session.resolution.steps = format_ == Format::kHtml ? kPageSteps : kTimelineSteps;
    command_.needs_threads = format_ == Format::kHtml || format_ == Format::kPprof;
    if (with_source_) page_.sources = sources_;
    const bool needs_symbols = naming.lines || options_.show_address || options_.accumulated ||
                               !options_.included_symbols.empty() || !options_.excluded_symbols.empty() ||
                               std::ranges::count(options_.sort, SortKey::kAddress) != 0;
    refuse_if(needs_symbols && !options_.needs_names,
              "-g, -w, -a, -i, -e and --sort=vma apply to a list of symbols", "add --symbols");
  }

  std::unique_ptr<TableWriter> make_table(const Report* report) {
    return format_ == Format::kCsv ? make_csv_writer(options_.header, out_) : make_json_writer(report, out_);
  }

  int compare(const Specification::List& baseline_words, const Specification::List& current_words) {
    Report current = command_.load(current_words);
    Report baseline = command_.load(baseline_words);
    const std::vector<Change> changes = list_changes(baseline, current);
    const bool has_regressed = judge_changes(current, changes, allowed_regression_, command_.notify);
    if (format_ == Format::kHtml) {
      page_.baseline = &baseline;
      page_.changes = changes;
      for (const auto* words : {&baseline_words, &current_words})
        page_.titles.push_back(words->empty() ? "current" : join(*words, " "));
      write_html(current, page_, out_);
    } else if (format_ == Format::kText) {
      write_comparison_text(baseline, current, changes, out_);
    } else {
      write_comparison_table(baseline, current, changes, *make_table(&current));
    }
    return has_regressed ? kRegressed : 0;
  }

  void write_hosts() {
    const std::vector<HostShare> hosts =
        list_hosts(command_.fleet, command_.specification_of(command_.words), options_, command_.notify);
    format_ == Format::kText ? write_hosts_text(hosts, options_, out_)
                             : write_hosts_table(hosts, *make_table(nullptr));
  }

  void write(Report& report) {
    switch (format_) {
      case Format::kText:
        return write_text(report);
      case Format::kCsv:
      case Format::kJson:
        return write_table(report, *make_table(&report));
      case Format::kXml:
        return write_xml(report, {command_.command_line, command_.words, call_graph_}, out_);
      case Format::kFolded:
        return write_folded(report, out_);
      case Format::kSvg:
        return write_svg(report, out_);
      case Format::kCallgrind:
        return write_callgrind(report, out_);
      case Format::kHtml:
        return write_html(report, page_, out_);
      case Format::kPprof:
        return write_pprof(report, out_);
      case Format::kSpeedscope:
        return write_speedscope(report, out_);
    }
  }

  void write_text(Report& report) {
    if (timeline_) return write_timeline_text(report, out_);
    if (tree_) return write_tree_text(report, *tree_, out_);
    if (call_graph_) return write_call_graph_text(report, out_);
    options_.needs_names ? write_symbols_text(report, out_) : write_summary_text(report, out_);
  }

  void write_table(Report& report, TableWriter& table) const {
    if (timeline_) {
      write_timeline_table(report, table);
    } else if (tree_) {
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
  bool timeline_ = false;
  bool by_hosts_ = false;
  bool with_source_ = false;
  std::optional<bool> inlined_;
  std::optional<TreeDirection> tree_;
  std::optional<double> allowed_regression_;
  std::optional<Format> chosen_format_;
  Format format_ = Format::kText;
  SourceOptions sources_;
  PageRequest page_;
  std::string output_path_;
  Output out_;
};

}  // namespace
}  // namespace opaline

int main(int argc, char** argv) {
  return opaline::run_program("opreport", 1, [&] { return opaline::Opreport().run(argc, argv); });
}
