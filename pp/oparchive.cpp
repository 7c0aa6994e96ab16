// oparchive: copies a session with the files that its reports need.
#include "libpp/sources/archive.h"
#include "libutil/error.h"
#include "libutil/output.h"
#include "pp/command_line.h"

namespace opaline {
namespace {

int run(int argc, char** argv) {
  ReportCommand command("oparchive");
  std::string directory;
  bool only_list = false;
  std::vector<Option> options = command.shared_options({"exclude-dependent", "since", "until"});
  options.push_back(ignored_option("verbose", 'V', "LIST"));
  options.push_back(text_option("output-directory", 'o', "DIR", "where to make the archive", directory));
  options.push_back(
      flag_option("list-files", 'l', "print what would be copied, and copy nothing", only_list));
  if (!command.parse(argc, argv, options)) return 0;
  if (directory.empty() && !only_list)
    throw Error("bad command line", "there is nowhere to copy to", "add --output-directory or --list-files");

  command.options.needs_names = false;
  std::vector<db::Outline> segments;
  command.session.files = &segments;
  Report report = command.load(command.words);
  const Archive archive = list_archive(report, std::move(segments), command.notify);
  if (only_list) {
    Output out;
    for (const ArchiveEntry& entry : archive.entries) out.print("{}\n", printable(entry.source));
    out.finish();
  } else {
    const size_t copied = write_archive(archive, directory, command.notify);
    command.notify(sformat("copied {}; next: opreport {}", counted(copied, "file"),
                           shell_quoted("archive:" + directory)));
  }
  return 0;
}

}  // namespace
}  // namespace opaline

int main(int argc, char** argv) {
  return opaline::run_program("oparchive", 1, [&] { return opaline::run(argc, argv); });
}
