// The field numbers of pprof's profile.proto, and what its import and export agree on.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "libdb/model.h"

namespace opaline::pprof {

// An imported event's description is this and its unit, for which a session has no field.
inline constexpr std::string_view kUnitPrefix = "from pprof, in ";
// With several events, the type that counts an event's samples has its name and this.
inline constexpr std::string_view kSamplesSuffix = "_samples";

// For an imported event whose counts are the values of a type, such as bytes, and not samples.
inline std::optional<std::string_view> unit_of_counts(const db::Event& event) {
  if (!event.description.starts_with(kUnitPrefix) || (event.period != 1 && !event.is_duration()))
    return std::nullopt;
  return std::string_view(event.description).substr(kUnitPrefix.size());
}

enum ProfileField : uint32_t {
  kSampleType = 1,
  kSample = 2,
  kMapping = 3,
  kLocation = 4,
  kFunction = 5,
  kString = 6,
  kTime = 9,
  kDuration = 10,
  kPeriodType = 11,
  kPeriod = 12,
  kComment = 13,
  kDefaultSampleType = 14,
};
enum ValueTypeField : uint32_t { kType = 1, kUnit = 2 };
enum SampleField : uint32_t { kLocationIds = 1, kValues = 2, kLabel = 3 };
enum LabelField : uint32_t { kKey = 1, kText = 2, kNumber = 3 };
// Of a mapping, a location and a function.
inline constexpr uint32_t kId = 1;
enum MappingField : uint32_t {
  kStart = 2,
  kLimit = 3,
  kOffset = 4,
  kPath = 5,
  kBuildId = 6,
  kHasFunctions = 7,
  kHasFiles = 8,
  kHasLines = 9,
  kHasInlines = 10,
};
enum LocationField : uint32_t { kMappingId = 2, kAddress = 3, kLine = 4 };
enum LineField : uint32_t { kFunctionId = 1, kLineNumber = 2 };
enum FunctionField : uint32_t { kName = 2, kSystemName = 3, kFile = 4 };

}  // namespace opaline::pprof
