#include "libpp/table.h"

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <algorithm>

namespace opaline {
namespace {

class CsvWriter : public TableWriter {
 public:
  CsvWriter(Output& out, bool header) : out_(out), needs_header_(header) {}

  void add(const TableRow& row) override {
    if (std::exchange(needs_header_, false)) {
      for (const auto& cell : row) out_.print("{}{}", cell.first, &cell == &row.back() ? '\n' : ',');
    }
    for (const auto& cell : row) {
      std::visit([this](const auto& value) { write(value); }, cell.second);
      out_.write(&cell == &row.back() ? "\n" : ",");
    }
  }
  void finish() override {}

 private:
  void write(std::monostate /*empty*/) {}
  void write(uint64_t number) { out_.print("{}", number); }
  void write(double number) { out_.print("{:.4f}", number); }
  void write(const std::string& raw) {
    std::string text = printable(raw);
    // A spreadsheet would run it as a formula.
    if (trim(text).find_first_of("=+-@") == 0) text = sformat("'{}", text);
    if (text.find_first_of(",;\"") == std::string::npos) return out_.write(text);
    std::string quoted = "\"";
    for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
    out_.write(quoted += '"');
  }

  Output& out_;
  bool needs_header_;
};

class JsonWriter : public TableWriter {
 public:
  JsonWriter(const Report& report, Output& out) : out_(out) {
    const Profile& profile = report.profile;
    const db::Run& run = profile.events[report.grouping.classes().front().event].run;
    json_.SetMaxDecimalPlaces(6);
    json_.StartObject();
    json_.Key("machine");
    add({{"host", run.machine.host},
         {"architecture", run.machine.architecture},
         {"cpu", run.machine.cpu},
         {"cpus", run.machine.cpu_count},
         {"kernel", run.machine.kernel_release}});
    json_.Key("target");
    write(run.target);
    json_.Key("complete");
    json_.Bool(profile.is_complete);
    json_.Key("events");
    json_.StartArray();
    for (const auto& [event_run, statistics, samples, missing_samples] : profile.events) {
      const db::Event& event = event_run.event;
      add({{"name", event.name},
           {"description", event.description},
           {"period", event.period},
           {"frequency", event.frequency},
           {"requested_frequency", event.requested_frequency},
           {"modes", std::string(event.kernel && event.user ? "kernel,user"
                                 : event.user               ? "user"
                                                            : "kernel")},
           {"samples", samples},
           {"lost_buffer_full", statistics.lost_buffer_full},
           {"lost_by_hardware", statistics.lost_by_hardware},
           {"lost_to_damage", missing_samples},
           {"throttles", statistics.throttles},
           {"mapping_gaps", statistics.mapping_gaps},
           {"running_ns", statistics.running_ns}});
    }
    json_.EndArray();
    json_.Key("notices");
    json_.StartArray();
    for (const std::string& notice : profile.notices) write(notice);
    json_.EndArray();
    json_.Key("rows");
    json_.StartArray();
  }

  void add(const TableRow& row) final {
    json_.StartObject();
    for (const auto& [name, cell] : row) {
      json_.Key(name);
      std::visit([this](const auto& value) { write(value); }, cell);
    }
    json_.EndObject();
    pass_on();
  }

  void finish() override {
    json_.EndArray();
    json_.EndObject();
    pass_on();
    out_.write("\n");
  }

 private:
  void write(std::monostate /*empty*/) { json_.Null(); }
  void write(uint64_t number) { json_.Uint64(number); }
  void write(double number) { json_.Double(number); }
  void write(const std::string& text) { json_.String(printable(text).c_str()); }
  void pass_on() {
    out_.write({buffer_.GetString(), buffer_.GetSize()});
    buffer_.Clear();
  }

  Output& out_;
  rapidjson::StringBuffer buffer_;
  rapidjson::Writer<rapidjson::StringBuffer> json_{buffer_};
};

}  // namespace

std::unique_ptr<TableWriter> make_csv_writer(const Report& report, Output& out) {
  return std::make_unique<CsvWriter>(out, report.options.header);
}

std::unique_ptr<TableWriter> make_json_writer(const Report& report, Output& out) {
  return std::make_unique<JsonWriter>(report, out);
}

}  // namespace opaline
