#pragma once

#include <string>
#include <vector>

#include "libpp/model/report.h"
#include "libutil/output.h"

namespace opaline {

struct XmlRequest {
  std::string command_line;
  std::vector<std::string> specification;
  bool call_graph = false;
};

// OProfile's schema 3.1, in OProfile's own spacing, since scripts read it line by line.
void write_xml(Report& report, const XmlRequest& request, Output& out);

}  // namespace opaline
