#include <protozero/pbf_reader.hpp>

#include "libdb/count_table.h"
#include "libpp/named_stacks.h"
#include "libpp/pprof_fields.h"
#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline {
namespace {

using namespace pprof;
using Wire = protozero::pbf_wire_type;

// One message's fields by number, whatever their order.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : bytes_(bytes) {}

  [[nodiscard]] std::vector<std::string_view> parts(uint32_t field) const {
    std::vector<std::string_view> parts;
    for (protozero::pbf_reader reader = begin(); reader.next(field, Wire::length_delimited);) {
      const protozero::data_view view = reader.get_view();
      parts.emplace_back(view.data(), view.size());
    }
    return parts;
  }

  [[nodiscard]] uint64_t number(uint32_t field) const {
    uint64_t last = 0;
    for (protozero::pbf_reader reader = begin(); reader.next(field, Wire::varint);)
      last = reader.get_uint64();
    return last;
  }

  // Packed or not.
  [[nodiscard]] std::vector<uint64_t> numbers(uint32_t field) const {
    std::vector<uint64_t> all;
    for (protozero::pbf_reader reader = begin(); reader.next(field);) {
      if (reader.wire_type() == Wire::varint) {
        all.push_back(reader.get_uint64());
      } else if (reader.wire_type() == Wire::length_delimited) {
        for (const uint64_t value : reader.get_packed_uint64()) all.push_back(value);
      } else {
        reader.skip();
      }
    }
    return all;
  }

 private:
  [[nodiscard]] protozero::pbf_reader begin() const { return {bytes_.data(), bytes_.size()}; }

  std::string_view bytes_;
};

class PprofReader {
 public:
  PprofReader(std::string_view bytes, const std::string& source)
      : profile_(bytes), source_(source), tables_(source) {}

  std::vector<db::Segment> read() {
    read_types();
    read_locations();
    for (const std::string_view sample : profile_.parts(kSample)) read_sample(Fields(sample));
    std::vector<db::Segment> segments;
    for (Column& column : columns_) {
      std::vector<db::Count> counts = column.counts.take();
      if (counts.empty()) continue;
      const uint64_t period = counts.front().amount.weight / counts.front().amount.samples;
      if (std::ranges::all_of(counts, [&](const db::Count& count) {
            return count.amount.weight == count.amount.samples * period;
          })) {
        column.event.period = std::max<uint64_t>(period, 1);
        for (db::Count& count : counts) count.amount.weight = 0;
      }
      segments.push_back(tables_.segment(column.event, std::move(counts)));
      const uint64_t length = std::min<uint64_t>(profile_.number(kDuration), db::kLatestTime / 2);
      const uint64_t start = std::min<uint64_t>(profile_.number(kTime), db::kLatestTime / 2);
      segments.back().total.time = {0, static_cast<int64_t>(length),
                                    static_cast<int64_t>(start == 0 ? 0 : start + length)};
    }
    return segments;
  }

 private:
  struct Column {
    db::Event event;
    size_t samples;  // places among a sample's values
    size_t weight;
    db::CountTable counts{};
  };

  [[nodiscard]] Error malformed(const std::string& cause) const {
    return {"cannot import " + source_, cause, "check it with 'go tool pprof'"};
  }

  std::string text(uint64_t index) {
    if (index >= strings_.size()) throw malformed("it refers to a string that it lacks");
    return std::string(strings_[static_cast<size_t>(index)]);
  }

  // A count of samples goes with the value that follows it.
  void read_types() {
    constexpr size_t kMostTypes = 64;
    if (types_.empty() || types_.size() > kMostTypes)
      throw malformed(sformat("it is not a pprof profile with 1 to {} kinds of value", kMostTypes));
    for (size_t i = 0; i < types_.size(); ++i) {
      const size_t samples = i;
      if (text(Fields(types_[i]).number(kType)).ends_with("samples") && i + 1 < types_.size()) ++i;
      const Fields type(types_[i]);
      const std::string unit = text(type.number(kUnit));
      columns_.push_back({{.name = text(type.number(kType)),
                           .description = "from pprof, in " + unit,
                           .counts_nanoseconds = unit == "nanoseconds"},
                          samples,
                          i});
    }
  }

  void read_locations() {
    HashMap<uint64_t, uint32_t> images;
    for (const std::string_view bytes : profile_.parts(kMapping)) {
      const Fields mapping(bytes);
      const std::string path = text(mapping.number(kPath));
      if (images.empty() && !path.empty()) program_ = path;
      images[mapping.number(kId)] = tables_.image(path.empty() ? program_ : path);
    }
    HashMap<uint64_t, std::string> names;
    for (const std::string_view bytes : profile_.parts(kFunction)) {
      const Fields function(bytes);
      const std::string mangled = text(function.number(kSystemName));
      names[function.number(kId)] =
          mangled.starts_with("_Z") || function.number(kName) == 0 ? mangled : text(function.number(kName));
    }
    for (const std::string_view bytes : profile_.parts(kLocation)) {
      const Fields location(bytes);
      const auto image = images.find(location.number(kMappingId));
      const uint32_t place = image == images.end() ? tables_.image(program_) : image->second;
      std::vector<uint32_t>& frames = locations_[location.number(kId)] = {};
      for (const std::string_view line : location.parts(kLine))
        frames.push_back(tables_.frame(place, names[Fields(line).number(kFunctionId)]));
      if (frames.empty()) frames.push_back(tables_.frame(place, ""));
    }
  }

  db::Thread thread_of(Fields sample) {
    db::Thread thread{.application = program_};
    for (const std::string_view bytes : sample.parts(kLabel)) {
      const Fields label(bytes);
      const std::string key = text(label.number(kKey));
      if (key == "pid" || key == "tid")
        (key == "pid" ? thread.pid : thread.tid) = static_cast<uint32_t>(label.number(kNumber));
      for (const auto& [name, field] : {std::pair("application", &thread.application),
                                        {"process", &thread.process},
                                        {"thread", &thread.name},
                                        {"cgroup", &thread.cgroup}}) {
        if (key == name) *field = text(label.number(kText));
      }
    }
    return thread;
  }

  void read_sample(Fields sample) {
    std::vector<uint32_t> frames;
    for (const uint64_t id : sample.numbers(kLocationIds)) {
      const auto location = locations_.find(id);
      if (location == locations_.end()) throw malformed("a sample refers to a location that it lacks");
      frames.insert(frames.end(), location->second.begin(), location->second.end());
      if (frames.size() > kDeepestNamedStack)
        throw malformed(sformat("a stack has more than {} frames", kDeepestNamedStack));
    }
    if (frames.empty()) frames.push_back(tables_.frame(tables_.image(program_), ""));
    uint32_t node = db::kNone;
    std::ranges::reverse(frames);
    for (const uint32_t frame : frames) node = tables_.node(node, frame);
    const std::vector<uint64_t> values = sample.numbers(kValues);
    if (values.size() != types_.size()) throw malformed("a sample has the wrong number of values");
    const uint32_t thread = tables_.thread(thread_of(sample));
    for (Column& column : columns_) {
      const db::Amount amount{values[column.samples], values[column.weight]};
      if ((amount.samples | amount.weight) >> 63 != 0)
        throw Error("cannot import " + source_, "it has negative values, as a difference of profiles does",
                    "import the two, and compare them");
      if (amount.samples != 0) column.counts.add({{thread, db::kNone, node}, amount});
    }
  }

  Fields profile_;
  std::vector<std::string_view> strings_ = profile_.parts(kString);
  std::vector<std::string_view> types_ = profile_.parts(kSampleType);
  const std::string& source_;
  NamedTables tables_;
  std::string program_{db::kUnknownImage};
  std::vector<Column> columns_;
  HashMap<uint64_t, std::vector<uint32_t>> locations_;  // their frames, innermost first
};

}  // namespace

std::vector<db::Segment> read_pprof(std::string_view bytes, const std::string& source) {
  try {
    return PprofReader(bytes, source).read();
  } catch (const protozero::exception&) {
    throw Error("cannot import " + source,
                "it is not perf.data, a pprof profile or folded stacks, or it is cut short",
                "give one of those, or an OProfile session or archive");
  }
}

}  // namespace opaline
