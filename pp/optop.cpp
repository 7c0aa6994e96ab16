// optop: shows what is hot now, from a session that is being recorded.
#define NCURSES_NOMACROS
#include <curses.h>

#include <algorithm>
#include <array>
#include <clocale>
#include <cmath>

#include "libdb/describe.h"
#include "libpp/model/calendar.h"
#include "libutil/clock.h"
#include "libutil/error.h"
#include "libutil/text.h"
#include "pp/command_line.h"
#include "pp/top_view.h"

namespace opaline {
namespace {

using Value = const std::string&;

constexpr auto kViews = std::to_array<std::string_view>({"functions", "images", "processes"});
constexpr int kEscape = 27;
constexpr int kFirstRow = 4;

class Screen {
 public:
  Screen() {
    if (isatty(STDIN_FILENO) == 0 || isatty(STDOUT_FILENO) == 0)
      throw Error("cannot show the view", "it needs a terminal",
                  "in a script, use 'opreport --symbols --since=10s'");
    std::setlocale(LC_CTYPE, "");
    if (newterm(nullptr, stdout, stdin) == nullptr)
      throw Error("cannot show the view", "this kind of terminal is not known",
                  "set TERM, for example to xterm");
    cbreak();
    noecho();
    keypad(stdscr, true);
    curs_set(0);
    set_escdelay(25);
    const char* const no_colour = std::getenv("NO_COLOR");
    if ((no_colour == nullptr || *no_colour == '\0') && start_color() == OK && use_default_colors() == OK)
      init_pair(1, COLOR_CYAN, -1);
  }
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen() { endwin(); }

  static void put(int row, const std::string& text, attr_t look = A_NORMAL) {
    wattrset(stdscr, static_cast<int>(look));
    mvwhline(stdscr, row, 0, ' ' | look, COLS);
    // Inserted, so that a long line is cut and does not wrap.
    mvwinsstr(stdscr, row, 0, text.c_str());
  }
};

class Optop {
 public:
  int run(int argc, char** argv) {
    command_.session.latest = 10 * kSecond;
    if (!command_.parse(argc, argv, own_options())) return 0;
    command_.options.naming.callers = true;
    command_.options.merging = parse_merging({"cpu", "tgid"});
    command_.session.catalog = &catalog_;
    command_.notify = [this](Value notice) { notices_.push_back(printable(notice)); };
    parse_specification(command_.words);
    const Screen screen;
    for (int64_t next = 0;;) {
      if (monotonic_now() >= next) {
        if (!is_paused_) reload();
        next = monotonic_now() + interval_;
      }
      draw();
      const int64_t asked = monotonic_now();
      wtimeout(stdscr, poll_timeout(next, asked));
      const int key = wgetch(stdscr);
      if (key == ERR && isatty(STDIN_FILENO) == 0) return 1;  // the terminal has gone
      if (key == ERR) continue;
      if (key == 'q' && !is_typing_) return 0;
      if (is_typing_) {
        type(key);
      } else {
        press(key);
      }
    }
  }

 private:
  std::vector<Option> own_options() {
    const auto sets_time = [](const char* option, int64_t& time) {
      return
          [option, &time](Value text) { time = std::max(parse_duration(option, text), 10 * kMillisecond); };
    };
    std::vector<Option> own = {
        {"window", 'w', "TIME", "show so much time before the newest sample (10s)",
         sets_time("--window", command_.session.latest)},
        {"interval", 'n', "TIME", "how often to read the session again (1s)",
         sets_time("--interval", interval_)},
        {"view", 0, "functions|images|processes", "the view to start with",
         [this](Value name) { kind_ = static_cast<TopKind>(choose("--view", name, kViews)); }},
    };
    move_to_end(own, command_.shared_options({"demangle"}));
    return own;
  }

  void reload() {
    notices_.clear();
    report_.reset();
    try {
      report_.reset(new Report(command_.load(command_.words)));
      std::erase_if(notices_, [](Value notice) {
        return notice.find(" lost ") == std::string::npos ||
               notice.find("is incomplete") != std::string::npos;
      });
    } catch (const Error& error) {
      notices_ = {printable(error.what())};
    }
    list();
  }

  void list() {
    rows_.clear();
    if (!report_) return;
    column_ %= static_cast<uint32_t>(report_->columns());
    rows_ =
        opened_ ? list_behind(*report_, column_, kind_, opened_->key()) : list_top(*report_, column_, kind_);
    whole_ = {};
    for (const TopRow& row : rows_) whole_ += row.self;
    std::erase_if(rows_, [&](const TopRow& row) {
      return !opened_ && to_lower(row.key()).find(to_lower(filter_)) == std::string::npos;
    });
  }

  // The selection stays with its row when the order changes.
  [[nodiscard]] int selected() const {
    const auto found = std::ranges::find(rows_, selected_key_, &TopRow::key);
    return found == rows_.end() ? 0 : static_cast<int>(found - rows_.begin());
  }

  void move_by(int steps) {
    if (!rows_.empty())
      selected_key_ =
          rows_[static_cast<size_t>(std::clamp(selected() + steps, 0, static_cast<int>(rows_.size()) - 1))]
              .key();
  }

  // The view that a key switches to, if any.
  [[nodiscard]] std::optional<TopKind> view_for(int key) const {
    if (key == '\t') return static_cast<TopKind>((static_cast<size_t>(kind_) + 1) % kViews.size());
    if (key == 'f') return TopKind::kFunctions;
    if (key == 'i') return TopKind::kImages;
    if (key == 'p') return TopKind::kProcesses;
    return std::nullopt;
  }

  void type(int key) {
    if (key == kEscape) filter_.clear();
    if (key == kEscape || key == '\n' || key == KEY_ENTER) is_typing_ = false;
    if ((key == KEY_BACKSPACE || key == 127 || key == '\b') && !filter_.empty()) filter_.pop_back();
    if (key >= ' ' && key < 256 && key != 127) filter_ += static_cast<char>(key);
    list();
  }

  void press(int key) {
    const int page = LINES - kFirstRow - 2;
    if (key == KEY_DOWN || key == 'j' || key == KEY_UP || key == 'k')
      move_by(key == KEY_DOWN || key == 'j' ? 1 : -1);
    if (key == KEY_NPAGE || key == KEY_PPAGE) move_by(key == KEY_NPAGE ? page : -page);
    if (key == ' ') is_paused_ = !is_paused_;
    if (key == 'e') ++column_;
    const std::optional<TopKind> view = view_for(key);
    if (view) kind_ = *view;
    if (key == '/') is_typing_ = true;
    const bool opens = key == '\n' || key == KEY_ENTER || key == KEY_RIGHT || key == 'c';
    if (key == kEscape && !opened_) filter_.clear();
    if (opened_ && (opens || key == kEscape || key == KEY_LEFT || key == '/' || view)) {
      selected_key_ = opened_->key();
      opened_.reset();
    } else if (opens && !rows_.empty()) {
      opened_ = rows_[static_cast<size_t>(selected())];
    }
    list();
  }

  void draw_head() const {
    if (!report_) return Screen::put(0, "optop: waiting for samples", A_BOLD);
    const db::Run& run = report_->profile.events[report_->grouping.classes()[column_].event].run;
    const db::Period period = report_->profile.period();
    const uint64_t samples = report_->totals[column_].samples;
    Screen::put(0,
                printable(sformat("optop: {} ({}), {}{}", run.machine.host, run.machine.architecture,
                                  db::describe_rate(run.event), is_paused_ ? "  [paused]" : "")),
                A_BOLD);
    const int64_t length = std::max<int64_t>(period.end - period.begin, 1);
    const double busy = seconds_per_sample(run.event) * static_cast<double>(samples);
    Screen::put(1, sformat("{} in the {} up to {}{}{}", counted(samples, "sample"), format_duration(length),
                           format_time(period.end),
                           busy == 0 ? "" : sformat(", load {:.2f}", busy / to_seconds(length)),
                           filter_.empty() ? "" : "  [filter: " + printable(filter_) + "]"));
    const std::string title =
        !opened_
            ? std::string(kViews[static_cast<size_t>(kind_)])
            : sformat("{} {}", kind_ == TopKind::kFunctions ? "callers of" : "functions in", opened_->name);
    Screen::put(kFirstRow - 1, sformat("{:>6} {:>9}  {:<10}  {}", "%", "samples", "", title), A_REVERSE);
  }

  void draw() const {
    werase(stdscr);
    draw_head();
    const int room = std::max(LINES - kFirstRow - 2, 1);
    const int first = std::max(selected() - room + 1, 0);
    const auto name_width = static_cast<size_t>(std::max(COLS - 56, 24));
    for (int i = first; i < std::min(first + room, static_cast<int>(rows_.size())); ++i) {
      const TopRow& row = rows_[static_cast<size_t>(i)];
      const double share = percent(row.self, whole_);
      Screen::put(kFirstRow + i - first,
                  sformat("{:6.2f} {:9}  {:<10}  {:<{}.{}} {}", share, row.self.samples,
                          std::string(static_cast<size_t>(std::lround(share / 10)), '|'), row.name,
                          name_width, name_width, row.place),
                  i == selected() ? A_REVERSE | COLOR_PAIR(1) : A_NORMAL);
    }
    if (!notices_.empty()) Screen::put(report_ ? LINES - 2 : 2, notices_.front(), A_BOLD);
    Screen::put(LINES - 1,
                is_typing_
                    ? "filter: " + printable(filter_)
                    : "f functions  i images  p processes  Enter callers  / filter  Space pause  q quit",
                COLOR_PAIR(1));
    wrefresh(stdscr);
  }

  ReportCommand command_{"optop"};
  db::Catalog catalog_;
  int64_t interval_ = kSecond;
  std::unique_ptr<Report> report_;
  std::vector<std::string> notices_;
  TopKind kind_ = TopKind::kFunctions;
  uint32_t column_ = 0;
  std::vector<TopRow> rows_;
  db::Amount whole_;
  std::optional<TopRow> opened_;
  std::string selected_key_;
  std::string filter_;
  bool is_typing_ = false;
  bool is_paused_ = false;
};

}  // namespace
}  // namespace opaline

int main(int argc, char** argv) {
  return opaline::run_program("optop", 1, [&] { return opaline::Optop().run(argc, argv); });
}
