// A line "process;outermost;...;innermost COUNT" for each stack, sorted by name.
#include <algorithm>

#include "libpp/formats/request.h"
#include "libpp/views/stack_tree.h"

namespace opaline {

void write_folded(Report& report, const Request& /*request*/, Output& out) {
  Interner<std::string> names;
  const auto label_of = [&](std::string name) {
    std::ranges::replace(name, ';', ':');
    return names.intern(name);
  };
  std::vector<uint32_t> function_labels;
  for (uint32_t i = 0; i < report.functions().size(); ++i)
    function_labels.push_back(label_of(report.functions().plain_name(i)));
  HashMap<uint32_t, uint32_t> application_labels;
  const auto root_label = [&](const Row& row) {
    const auto [entry, is_new] = application_labels.try_emplace(report.grouping.application_of(row));
    if (is_new) entry.value() = label_of(report.application_name(entry->first));
    return entry->second;
  };
  const StackTree tree(report, root_label, function_labels);

  SampleSharer sharer(report.totals.sum());
  std::string stack;
  std::vector<size_t> lengths = {0};
  tree.walk([&](uint32_t a, uint32_t b) { return names[tree[a].frame] < names[tree[b].frame]; },
            [&](uint32_t node, size_t depth) {
              lengths.resize(depth + 1);
              stack.resize(lengths.back());
              const std::string& name = names[tree[node].frame];
              // Stacks that were imported as folded have no program, and go out as they came.
              if (depth != 0 || name != db::kFoldedImage) stack.append(stack.empty() ? "" : ";").append(name);
              lengths.push_back(stack.size());
              if (tree.self(node).samples == 0) return true;
              const uint64_t count = sharer.take(tree.self(node));
              if (count != 0) {
                out.write(stack);
                out.print(" {}\n", count);
              }
              return true;
            });
}

}  // namespace opaline
