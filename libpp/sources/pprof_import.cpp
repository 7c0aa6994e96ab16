#include <protozero/pbf_reader.hpp>

#include <map>

#include "libpp/sources/named_stacks.h"
#include "libpp/sources/pprof_fields.h"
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

// Nullopt for a unit that is not one of time.
std::optional<uint64_t> nanoseconds_in(std::string_view unit) {
  static const std::map<std::string_view, uint64_t> kUnits = {
      {"nanoseconds", 1},          {"ns", 1},         {"microseconds", 1'000},    {"us", 1'000},
      {"milliseconds", 1'000'000}, {"ms", 1'000'000}, {"seconds", 1'000'000'000}, {"s", 1'000'000'000}};
  const auto found = kUnits.find(unit);
  return found == kUnits.end() ? std::nullopt : std::optional(found->second);
}

class PprofReader {
 public:
  PprofReader(std::string_view bytes, const std::string& source)
      : profile_(bytes), source_(source), tables_(source) {}

  std::vector<db::Segment> read() {
    read_types();
    read_locations();
    for (const std::string_view sample : profile_.parts(kSample)) read_sample(Fields(sample));
    pair_types();
    for (const Type& type : types_) {
      if (type.samples != nullptr) {
        add_sampled(type);
      } else if (!type.counts_samples_of_another) {
        add_measured(type);
      }
    }
    return std::move(segments_);
  }

 private:
  struct Type {
    std::string name;
    std::string unit;
    std::vector<int64_t> values{};  // by stack
    uint64_t size = 0;              // the sum of the values, without their signs
    const Type* samples = nullptr;  // the type that counts this one's samples
    bool counts_samples_of_another = false;
  };

  [[nodiscard]] Error malformed(const std::string& cause) const {
    return {"cannot import " + source_, cause, "check it with 'go tool pprof'"};
  }

  std::string text(uint64_t index) {
    if (index >= strings_.size()) throw malformed("it refers to a string that it lacks");
    return std::string(strings_[static_cast<size_t>(index)]);
  }

  Type type_of(std::string_view bytes) {
    return {text(Fields(bytes).number(kType)), text(Fields(bytes).number(kUnit))};
  }

  void read_types() {
    constexpr size_t kMostTypes = 64;
    for (const std::string_view bytes : profile_.parts(kSampleType)) types_.push_back(type_of(bytes));
    if (types_.empty() || types_.size() > kMostTypes)
      throw malformed(sformat("it is not a pprof profile with 1 to {} kinds of value", kMostTypes));
  }

  // Whether one event can hold both with no change to either's total.
  static bool can_pair(const Type& samples, const Type& type) {
    const auto agree = [](int64_t count, int64_t value) {
      return (count == 0 && value == 0) || (count > 0 && value > 0);
    };
    return &samples != &type && samples.unit == "count" && samples.samples == nullptr &&
           !samples.counts_samples_of_another && !type.counts_samples_of_another &&
           std::ranges::equal(samples.values, type.values, agree);
  }

  // "samples" counts those of the type that the profile says it was sampled by, and of no other.
  void pair_types() {
    const std::vector<std::string_view> period_types = profile_.parts(kPeriodType);
    const Type sampled_by = type_of(period_types.empty() ? "" : period_types.back());
    for (Type& samples : types_) {
      const auto type = std::ranges::find_if(types_, [&](const Type& other) {
        const bool is_sampled_by = other.name == sampled_by.name && other.unit == sampled_by.unit;
        const bool is_named = samples.name == other.name + std::string(kSamplesSuffix) ||
                              (samples.name == "samples" && is_sampled_by && !period_types.empty());
        return is_named && other.samples == nullptr && can_pair(samples, other);
      });
      if (type == types_.end()) continue;
      type->samples = &samples;
      samples.counts_samples_of_another = true;
    }
  }

  // Events are chosen by name, so each needs one of its own.
  db::Event event_of(const std::string& name, const std::string& unit) {
    const std::string stem = name.empty() ? "unnamed" : name;
    std::string unique = stem;
    for (int number = 2; event_names_.contains(unique); ++number) unique = sformat("{}-{}", stem, number);
    event_names_.insert(unique);
    return {.name = unique, .description = std::string(kUnitPrefix) + unit};
  }

  void add_sampled(const Type& type) {
    db::Event event = event_of(type.name, type.unit);
    if (nanoseconds_in(type.unit) == 1U) event.unit = db::Unit::kNanoseconds;
    std::vector<db::Count> counts;
    for (uint32_t i = 0; i < stacks_.size(); ++i) {
      if (type.values[i] == 0) continue;
      counts.push_back(
          {stacks_[i],
           {static_cast<uint64_t>(type.samples->values[i]), static_cast<uint64_t>(type.values[i])}});
    }
    add_segment(event, std::move(counts));
  }

  // A count is one of the type's units. A session has no negative counts, so those become an event of their
  // own.
  void add_measured(const Type& type) {
    std::vector<db::Count> gains;
    std::vector<db::Count> losses;
    for (uint32_t i = 0; i < stacks_.size(); ++i) {
      const int64_t value = type.values[i];
      if (value != 0)
        (value > 0 ? gains : losses).push_back({stacks_[i], {static_cast<uint64_t>(std::abs(value)), 0}});
    }
    db::Event event = event_of(type.name, type.unit);
    event.period = nanoseconds_in(type.unit).value_or(1);
    event.is_measured = nanoseconds_in(type.unit).has_value();
    event.unit = event.is_measured      ? db::Unit::kNanoseconds
                 : type.unit == "bytes" ? db::Unit::kBytes
                                        : db::Unit::kCount;
    add_segment(event, std::move(gains));
    if (losses.empty()) return;
    const std::string name = event.name;
    event.name = event_of(name + "-negative", type.unit).name;
    add_segment(event, std::move(losses));
    segments_.back().total.notes.push_back(
        sformat("the negative values of {} are the event {}, without their sign", name, event.name));
  }

  void add_segment(const db::Event& event, std::vector<db::Count> counts) {
    if (counts.empty()) return;
    segments_.push_back(tables_.segment(event, std::move(counts)));
    const uint64_t length = std::min<uint64_t>(profile_.number(kDuration), db::kLatestTime / 2);
    const uint64_t start = std::min<uint64_t>(profile_.number(kTime), db::kLatestTime / 2);
    segments_.back().total.time = {0, static_cast<int64_t>(length),
                                   static_cast<int64_t>(start == 0 ? 0 : start + length)};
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
    const uint32_t stack = stacks_.intern({tables_.thread(thread_of(sample)), db::kNone, node});
    for (size_t i = 0; i < values.size(); ++i) {
      Type& type = types_[i];
      const auto value = static_cast<int64_t>(values[i]);
      const uint64_t size = value < 0 ? 0 - values[i] : values[i];
      if (size > kLargestNamedTotal - type.size) throw malformed("the sum of its values is too large");
      type.size += size;
      type.values.resize(stacks_.size());
      type.values[stack] += value;
    }
  }

  Fields profile_;
  std::vector<std::string_view> strings_ = profile_.parts(kString);
  const std::string& source_;
  NamedTables tables_;
  std::string program_{db::kUnknownImage};
  std::vector<Type> types_;
  Interner<db::CountKey> stacks_;
  HashSet<std::string> event_names_;
  std::vector<db::Segment> segments_;
  HashMap<uint64_t, std::vector<uint32_t>> locations_;  // their frames, innermost first
};

}  // namespace

std::vector<db::Segment> read_pprof(std::string_view bytes, const std::string& source) {
  try {
    return PprofReader(bytes, source).read();
  } catch (const protozero::exception&) {
    throw Error("cannot import " + source,
                "it is not perf.data, a profile of pprof or gperftools, or text, or it is cut short",
                "give a kind of profile that opimport(1) lists");
  }
}

}  // namespace opaline
