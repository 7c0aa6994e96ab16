// The field numbers of pprof's profile.proto.
#pragma once

#include <cstdint>

namespace opaline::pprof {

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
