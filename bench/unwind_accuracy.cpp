// unwind_accuracy: hides a file's unwind tables from the engine that infers rules, and scores its answers.
#include <cstdio>

#include "bench/rule_comparison.h"
#include "libimage/unwind/decoders/instruction_set.h"
#include "libutil/options.h"
#include "libutil/program.h"
#include "libutil/text.h"

namespace opaline {
namespace {

std::string describe(const Location& location) {
  const std::string base = location.base == Location::kCfa ? "cfa" : sformat("r{}", location.base);
  return location.load ? sformat("[{}{:+}]", base, location.offset)
                       : sformat("{}{:+}", base, location.offset);
}

std::string describe(const UnwindRule& rule) {
  if (rule.kind != UnwindRule::Kind::kCall) return "nothing";
  std::string text = sformat("cfa={} return={}", describe(rule.cfa), describe(rule.return_address));
  for (const auto& [slot, location] : rule.saved) text += sformat(" r{}={}", slot, describe(location));
  return text;
}

std::string describe(const Tally& tally) {
  return sformat("{:8}: right {:6.2f}%, other base {:5.2f}%, unknown {:5.2f}%, wrong {:5.3f}%", tally.total(),
                 tally.percent(Verdict::kRight), tally.percent(Verdict::kOtherBase),
                 tally.percent(Verdict::kUnknown), tally.percent(Verdict::kWrong));
}

void print_miss(const Finding& finding) {
  if (finding.verdict != Verdict::kWrong && finding.verdict != Verdict::kUnknown) return;
  std::puts(sformat("{:x} {} {}: {}; the table has {}", finding.address,
                    finding.position == CodePosition::kInCall ? "call" : "instruction",
                    finding.verdict == Verdict::kWrong ? "wrong" : "unknown", describe(finding.inferred),
                    describe(finding.truth))
                .c_str());
}

int run(int argc, char** argv) {
  uint32_t one_in = 1;
  bool lists = false;
  const auto words =
      parse_options("unwind_accuracy", "[OPTION...] BINARY[:DEBUG_FILE]...", argc, argv,
                    {{"one-in", 0, "N", "take only one function in N",
                      [&](const std::string& text) {
                        one_in = static_cast<uint32_t>(parse_size("one-in", text, 1, UINT32_MAX));
                      }},
                     flag_option("list", 0, "print each address whose rule is wrong or unknown", lists)});
  if (!words) return 0;
  refuse_if(words->empty(), "it needs a binary", "see --help");
  for (const std::string& word : *words) {
    const ElfFile::Pointer binary = ElfFile::open(word.substr(0, word.find(':')));
    const ElfFile::Pointer tables = ElfFile::open(word.substr(word.find(':') + 1));
    refuse_if(!binary || !tables || !Code::of(*binary), "a file is not ELF, or its CPU has no decoder",
              "see --help");
    const Comparison result = compare_rules(*binary, *tables, one_in, lists ? print_miss : nullptr);
    refuse_if(result.instructions.total() == 0, "a file has no unwind tables", "give its debug file too");
    std::puts(sformat("{} (functions left out for faulty tables: {})\n  instructions {}\n  calls        {}",
                      binary->path(), result.faulty_functions, describe(result.instructions),
                      describe(result.calls))
                  .c_str());
  }
  return 0;
}

}  // namespace
}  // namespace opaline

int main(int argc, char** argv) {
  return opaline::run_program("unwind_accuracy", 1, [&] { return opaline::run(argc, argv); });
}
