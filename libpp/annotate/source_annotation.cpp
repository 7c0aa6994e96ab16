#include "libpp/annotate/source_annotation.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "libimage/debug/root.h"
#include "libpp/annotate/annotation.h"
#include "libpp/annotate/edited_source.h"
#include "libpp/views/symbol_list.h"
#include "libutil/error.h"
#include "libutil/staging.h"

namespace opaline {
namespace {

constexpr size_t kLargestSource = 256 << 20;

struct SourceFile {
  std::string path;
  Amounts total;
  std::map<uint32_t, Amounts> lines;
  std::map<uint32_t, std::string> comments;    // for the first lines of functions
  std::map<uint32_t, uint64_t> compiled_at{};  // by image, the offset of some code from this file
};

std::vector<SourceFile> count_lines(Report& report, const Notify& notify) {
  std::map<std::string, SourceFile> files;
  const auto file_at = [&](const SourceLine& source) -> SourceFile& {
    return files.try_emplace(source.file, SourceFile{source.file, {}, {}, {}}).first->second;
  };
  Functions& functions = report.functions();
  std::vector<SymbolRow> rows = count_symbols(report);
  std::ranges::sort(rows, {}, [&](const SymbolRow& row) {
    return std::pair(functions[row.key.function].image, functions[row.key.function].start);
  });
  std::map<std::pair<std::string, uint32_t>, std::vector<const SymbolRow*>> by_first_line;
  for (const SymbolRow& row : rows) {
    for (const auto& [offset, amounts] : row.by_offset) {
      const SourceLine source = functions.line(functions[row.key.function].image, offset);
      SourceFile& file = file_at(source);
      file.total.add(amounts);
      file.lines[source.line].add(amounts);
      file.compiled_at.try_emplace(functions[row.key.function].image, offset);
    }
    const SourceLine first = functions.line(row.key.function);
    if (!first.file.empty()) by_first_line[{first.file, first.line}].push_back(&row);
  }
  for (const auto& [first, sharers] : by_first_line)
    file_at({first.first, first.second}).comments[first.second] = function_totals(report, sharers);
  if (const auto lineless = files.extract(""))
    notify(sformat("{} have no source line", counted(lineless.mapped().total.sum().samples, "sample")));
  std::vector<SourceFile> sorted;
  sorted.reserve(files.size());
  for (auto& [path, file] : files) sorted.push_back(std::move(file));
  std::ranges::stable_sort(sorted, std::greater(),
                           [](const SourceFile& file) { return magnitude(file.total.front()); });
  return sorted;
}

bool is_wanted(const SourceOptions& options, const std::string& path) {
  const auto matches = [&](const std::string& pattern) {
    return matches_pattern(pattern, path) || matches_pattern(pattern, std::string(base_name(path)));
  };
  return (options.included_files.empty() || std::ranges::any_of(options.included_files, matches)) &&
         std::ranges::none_of(options.excluded_files, matches);
}

// In each search directory, the path less its base or, without one, less ever more of its start.
std::vector<std::string> places_for(const Report& report, const SourceOptions& options,
                                    const std::string& recorded) {
  std::vector<std::string> places;
  std::string_view rest = recorded;
  const auto base = std::ranges::find_if(
      options.base_directories, [&](const std::string& prefix) { return recorded.starts_with(prefix); });
  if (base != options.base_directories.end()) {
    rest.remove_prefix(base->size());
  } else {
    const std::string& root = report.options.binaries.root;
    if (const auto inside = root.empty() ? std::nullopt : resolve_in_root(root, recorded))
      places.push_back(*inside);
    places.push_back(recorded);
  }
  for (; !rest.empty(); take_field(rest, '/')) {
    if (rest.starts_with('/')) continue;
    for (const std::string& directory : options.search_directories)
      places.push_back(sformat("{}/{}", directory, rest));
    if (base != options.base_directories.end()) break;
  }
  return places;
}

void write_lines(const Report& report, const SourceFile& file, std::string_view text, Output& out) {
  const auto write = [&](uint32_t number, std::string_view line) {
    const auto counts = file.lines.find(number);
    const auto comment = file.comments.find(number);
    out.print("{}{}\n", annotated_line(report, counts == file.lines.end() ? nullptr : &counts->second, line),
              comment == file.comments.end() ? "" : comment->second);
  };
  uint32_t number = 1;
  for (; !text.empty(); ++number) write(number, take_field(text, '\n'));
  // No sample may drop out, even if the source is missing or has changed.
  for (const auto& [line, amounts] : file.lines) {
    if (line == 0 || line >= number)
      write(line,
            line == 0 ? "<no particular line>" : sformat("<line {}, which is not in the source>", line));
  }
}

void warn_if_edited(Report& report, const SourceFile& file, const std::string& found, const Notify& notify) {
  for (const auto& [image, offset] : file.compiled_at) {
    if (const auto warning = explain_edit(report, {image, offset}, found)) return notify(*warning);
  }
}

Error explain_lack_of_lines(Report& report) {
  for (const Row& row : report.profile.rows) {
    const uint32_t image = report.profile.frame_of(row.node).image;
    const db::Image& description = report.profile.images[image];
    if (description.kind != db::ImageKind::kFile || report.binaries.search(image).files.binary) continue;
    return {"cannot annotate source",
            sformat("the build of {} that was recorded is not there", description.path),
            "give it with --root or --image-path, or use --assembly"};
  }
  return {"cannot annotate source", "no sampled code has line information",
          "build with -g, or use --assembly"};
}

}  // namespace

void warn_of_edited_sources(Report& report, const Notify& notify) {
  for (const SourceFile& file : count_lines(report, [](const std::string&) {})) {
    if (open_regular_file(file.path)) warn_if_edited(report, file, file.path, notify);
  }
}

SourceText read_source(const Report& report, const SourceOptions& options, const std::string& recorded_path) {
  for (const std::string& place : places_for(report, options, recorded_path)) {
    if (open_regular_file(place))
      return {place, std::string(without_byte_order_mark(read_file(place, kLargestSource).value_or("")))};
  }
  return {};
}

void annotate_source(Report& report, const SourceOptions& options, const std::string& preamble, Output& out,
                     const Notify& notify) {
  std::vector<SourceFile> files = count_lines(report, notify);
  if (files.empty()) throw explain_lack_of_lines(report);
  std::erase_if(files, [&](const SourceFile& file) {
    return !is_wanted(options, file.path) || !report.reaches_threshold(file.total, report.totals);
  });
  std::optional<StagedDirectory> directory;
  if (!options.output_directory.empty()) directory.emplace(options.output_directory);
  if (!directory) out.write(preamble);
  for (const SourceFile& file : files) {
    const auto [found, text] = read_source(report, options, file.path);
    if (found.empty()) {
      notify(sformat("the source {} was not found; give its directory with --search-dirs", file.path));
    } else {
      warn_if_edited(report, file, found, notify);
    }
    const std::string total = comment_block({sformat("Total samples for file : \"{}\"", file.path), "",
                                             format_counts(report, file.total)}) +
                              "\n\n";
    if (!directory) {
      out.write(total);
      write_lines(report, file, text, out);
      continue;
    }
    const std::string inner = std::filesystem::path("/" + file.path).lexically_normal().string();
    const std::string path = options.output_directory + inner;
    if (!found.empty() && real_path(path) == real_path(found))
      throw Error("cannot write " + path, "it is the source itself", "choose another --output-dir");
    make_directories(std::string(directory_name(directory->path() + inner)));
    Output copy(directory->path() + inner);
    write_lines(report, file, text, copy);
    copy.write(total + preamble);
    copy.finish();
  }
  if (directory) directory->commit();
}

}  // namespace opaline
