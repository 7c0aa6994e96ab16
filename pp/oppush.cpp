// oppush: sends sessions to a fleet's ClickHouse.
#include <algorithm>

#include "libpp/fleet/fleet_schema.h"
#include "libpp/fleet/pusher.h"
#include "libutil/clock.h"
#include "libutil/error.h"
#include "libutil/text.h"
#include "pp/command_line.h"

namespace opaline {
namespace {

using Value = const std::string&;

void notify(Value message) { print_notice("oppush", message); }

class Oppush {
 public:
  int run(int argc, char** argv) {
    const auto urls = parse_mixed_options("oppush", "[OPTION...] URL", argc, argv, options());
    if (!urls) return 0;
    refuse_if(urls->empty() || (urls->size() > 1 && !initializes_), "it needs one address",
              "write 'oppush http://HOST:8123'");
    refuse_if(!cluster_.empty() && !initializes_, "--cluster says how to create the tables", "add --init");
    if (initializes_) {
      for (const std::string& url : *urls) {
        ClickHouse server({url, credentials_file_}, notify);
        create_fleet_tables(server, cluster_);
        notify(sformat("the tables are ready; next: oppush {}", shell_quoted(url)));
      }
      return 0;
    }
    if (request_.directories.empty()) request_.directories = {default_session_directory()};
    if (request_.profiles.empty()) request_.profiles = {"current"};
    std::ranges::sort(request_.origin.labels);
    ClickHouse server({urls->front(), credentials_file_}, notify);
    Pusher pusher(server, request_, notify);
    if (follows_) follow(pusher);
    const PushOutcome outcome = pusher.push();
    if (outcome.runs == 0 && outcome.failures == 0)
      throw Error("nothing to push",
                  sformat("there are no samples in the profile {}", join(request_.profiles, ", ")),
                  "record some, or choose with --profile");
    if (outcome.runs != 0)
      notify(sformat("sent {} in {}; next: opreport --fleet={} --symbols", counted(outcome.samples, "sample"),
                     counted(outcome.slices, "new slice"), shell_quoted(urls->front())));
    return outcome.failures == 0 ? 0 : 1;
  }

 private:
  std::vector<Option> options() {
    std::vector<Option> own = {
        flag_option("init", 0, "create the tables, on each server that is given", initializes_),
        text_option("cluster", 0, "NAME", "with --init, distribute and replicate them over this cluster",
                    cluster_),
        {"session-dir", 0, "DIR", "a session, or a shell pattern for many; may be repeated",
         [this](Value path) { request_.directories.push_back(path); }},
        list_option("profile", 0, "the profiles to send (current)", request_.profiles),
        flag_option("follow", 'f', "go on sending what is flushed, also after an outage", follows_),
        {"interval", 0, "TIME", "with --follow, how often (5s)",
         [this](Value time) { interval_ = std::max(parse_duration("--interval", time), 10 * kMillisecond); }},
        text_option("host", 0, "NAME", "in place of the host name that was recorded", request_.origin.host),
        {"label", 'l', "KEY=VALUE", "a label to select by; may be repeated",
         [this](Value label) {
           if (label.find('=') == std::string::npos || label.starts_with('='))
             throw Error("bad value for --label", sformat("'{}' is not KEY=VALUE", label));
           request_.origin.labels.push_back(label);
         }},
        credentials_option(credentials_file_),
    };
    move_to_end(own, binary_options(request_.binaries));
    std::erase_if(own, [](const Option& option) { return std::string_view(option.name) == "ignore-mtime"; });
    return own;
  }

  // A signal may end this at any point: the server has each slice whole, or not at all.
  [[noreturn]] void follow(Pusher& pusher) const {
    bool is_failing = false;
    while (true) {
      const int64_t next = monotonic_now() + interval_;
      try {
        pusher.push();
        if (is_failing) notify("pushing has resumed");
        is_failing = false;
      } catch (const Error& error) {
        if (!is_failing)
          notify(sformat("{}. The samples stay in the session until that works", error.what()));
        is_failing = true;
      }
      wait_readable(-1, next);
    }
  }

  PushRequest request_;
  std::string credentials_file_;
  std::string cluster_;
  bool initializes_ = false;
  bool follows_ = false;
  int64_t interval_ = 5 * kSecond;
};

}  // namespace
}  // namespace opaline

int main(int argc, char** argv) {
  return opaline::run_program("oppush", 1, [&] { return opaline::Oppush().run(argc, argv); });
}
