#pragma once

#include <string>
#include <vector>

#include "libpp/model/report.h"

namespace opaline {

enum class TopKind : uint8_t { kFunctions, kImages, kProcesses };

struct TopRow {
  std::string name;
  std::string place;  // a function's image, or a process's number
  db::Amount self{};

  [[nodiscard]] std::string key() const { return name + '\n' + place; }
};

// The rows of optop for one class of a report, the largest first.
std::vector<TopRow> list_top(Report& report, uint32_t column, TopKind kind);
// What lies behind one of them: the callers of a function, or the functions of an image or a process.
std::vector<TopRow> list_behind(Report& report, uint32_t column, TopKind kind, const std::string& key);

}  // namespace opaline
