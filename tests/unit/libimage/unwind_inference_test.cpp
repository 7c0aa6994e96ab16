#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <sstream>

#include "bench/rule_comparison.h"
#include "libimage/unwind/function_starts.h"
#include "libimage/unwind/inference/rule_inference.h"
#include "libutil/text.h"
#include "tests/unit/libimage/code_file.h"

namespace opaline {
namespace {

// An instruction as a disassembler prints its units, and the rule that holds before it runs.
struct Line {
  std::string units;
  std::string rule{};  // empty for one that never runs
};

class Listing {
 public:
  Listing(uint16_t machine, std::vector<Line> lines) : lines_(std::move(lines)) {
    std::string code;
    for (const Line& line : lines_) {
      addresses_.push_back(kCodeStart + code.size());
      std::istringstream units(line.units);
      for (std::string unit; units >> unit;) {
        std::string bytes;
        append_integer(bytes, std::stoull(unit, nullptr, 16), std::endian::little);
        bytes.resize(unit.size() / 2);
        if (machine == EM_MIPS && std::endian::native == std::endian::big) std::ranges::reverse(bytes);
        code += bytes;
      }
    }
    addresses_.push_back(kCodeStart + code.size());
    file = file_of_code(machine, code);
    inference = RuleInference::of(*file);
  }

  [[nodiscard]] uint64_t address_of(size_t line) const { return addresses_.at(line); }

  // As "CFA RETURN_ADDRESS", where a return address on the stack is counted from the CFA.
  [[nodiscard]] std::string rule_at(uint64_t address, CodePosition position) const {
    const UnwindRule rule = inference->rule_at(address, position);
    if (rule.kind != UnwindRule::Kind::kCall)
      return rule.kind == UnwindRule::Kind::kOutermost ? "root" : "unknown";
    const std::string base = rule.cfa.base == find_cpu(*file)->sp ? "sp" : sformat("r{}", rule.cfa.base);
    const std::string cfa =
        rule.cfa.base == Location::kExpression ? "saved" : sformat("{}+{}", base, rule.cfa.offset);
    return rule.return_address.load ? sformat("{} [{}]", cfa, rule.return_address.offset) : cfa + " link";
  }

  void expect_rules() const {
    for (size_t i = 0; i < lines_.size(); ++i) {
      if (lines_[i].rule.empty()) continue;
      EXPECT_EQ(rule_at(address_of(i), CodePosition::kInterrupted), lines_[i].rule) << "line " << i;
    }
  }

  ElfFile::Pointer file;
  std::unique_ptr<RuleInference> inference;

 private:
  std::vector<Line> lines_;
  std::vector<uint64_t> addresses_;
};

TEST(Inference, ThumbIsRightInPrologueBodyAndEpilogue) {
  const Listing listing(EM_ARM, {{"b40c", "sp+0 link"},         // push {r2, r3}: variable arguments
                                 {"b510", "sp+8 link"},         // push {r4, lr}
                                 {"b082", "sp+16 [-12]"},       // sub sp, #8
                                 {"4798", "sp+24 [-12]"},       // blx r3
                                 {"b002", "sp+24 [-12]"},       // add sp, #8
                                 {"e8bd 4010", "sp+16 [-12]"},  // pop {r4, lr}
                                 {"b002", "sp+8 link"},         // add sp, #8
                                 {"4770", "sp+0 link"}});       // bx lr
  listing.expect_rules();
  EXPECT_EQ(listing.rule_at(listing.address_of(4) - 1, CodePosition::kInCall), "sp+24 [-12]");
}

TEST(Inference, ArmRunsInstructionsWithOneConditionTogether) {
  Listing(EM_ARM, {{"e92d4010", "sp+0 link"},   // push {r4, lr}
                   {"e24dd008", "sp+8 [-4]"},   // sub sp, sp, #8
                   {"e3500000", "sp+16 [-4]"},  // cmp r0, #0
                   {"028dd008", "sp+16 [-4]"},  // addeq sp, sp, #8
                   {"08bd8010"},                // popeq {r4, pc}
                   {"e12fff33", "sp+16 [-4]"},  // blx r3
                   {"e28dd008", "sp+16 [-4]"},  // add sp, sp, #8
                   {"e8bd8010", "sp+8 [-4]"}})  // pop {r4, pc}
      .expect_rules();
}

TEST(Inference, AFunctionThatNeverReturnsDoesNotTakeTheNextOnesFrame) {
  Listing(EM_ARM, {{"b570", "sp+0 link"},   // push {r4, r5, r6, lr}
                   {"4b01", "sp+16 [-4]"},  // ldr r3, [pc, #4]
                   {"2001", "sp+16 [-4]"},  // movs r0, #1
                   {"4798", "sp+16 [-4]"},  // blx r3
                   {"0000bd08"},            // data, which reads as pop {r3, pc}
                   {"b510", "sp+0 link"},   // push {r4, lr}
                   {"bd10", "sp+8 [-4]"}})  // pop {r4, pc}
      .expect_rules();
  Listing(EM_X86_64, {{"55", "sp+8 [-8]"},            // push %rbp
                      {"53", "sp+16 [-8]"},           // push %rbx
                      {"48 83 ec 08", "sp+24 [-8]"},  // sub $8, %rsp
                      {"ff d0", "sp+32 [-8]"},        // call *%rax
                      {"31 c0", "sp+8 [-8]"},         // xor %eax, %eax
                      {"c3", "sp+8 [-8]"}})           // ret
      .expect_rules();
}

TEST(Inference, ACaseOfAnInterpreterHasTheFrameOfItsSwitch) {
  Listing(EM_ARM, {{"b570", "sp+0 link"},   // push {r4, r5, r6, lr}
                   {"b084", "sp+16 [-4]"},  // sub sp, #16
                   {"6823", "sp+32 [-4]"},  // ldr r3, [r4]
                   {"4718", "sp+32 [-4]"},  // bx r3
                   {"3404", "sp+32 [-4]"},  // adds r4, #4
                   {"47a8", "sp+32 [-4]"},  // blx r5
                   {"4718"}})               // bx r3
      .expect_rules();
}

TEST(Inference, X86AssemblyMayAlignItsStackAndKeepTheOldOneInTheFrame) {
  const Listing listing(EM_X86_64,
                        {{"53", "sp+8 [-8]"},                     // push %rbx
                         {"48 89 e0", "sp+16 [-8]"},              // mov %rsp, %rax
                         {"48 83 ec 40", "r0+16 [-8]"},           // sub $64, %rsp
                         {"48 83 e4 e0", "r0+16 [-8]"},           // and $-32, %rsp
                         {"48 89 44 24 20", "r0+16 [-8]"},        // mov %rax, 32(%rsp)
                         {"c4 e3 7d 39 c1 01", "saved [-8]"},     // vextracti128 $1, %ymm0, %xmm1
                         {"62 f1 7d 48 fe 40 c3", "saved [-8]"},  // vpaddd -3904(%rax), %zmm0, %zmm0
                         {"48 8b 64 24 20", "saved [-8]"},        // mov 32(%rsp), %rsp
                         {"5b", "sp+16 [-8]"},                    // pop %rbx
                         {"c3", "sp+8 [-8]"}});                   // ret
  listing.expect_rules();

  constexpr uint64_t kStack = 0x8000;
  std::string stack;
  for (const uint64_t word : std::to_array<uint64_t>({0, 0, 0, 0, kStack + 48, 0, 0xb0b, 0xca11}))
    append_integer(stack, word, std::endian::native);
  const Cpu& cpu = *find_cpu(EM_X86_64);
  Registers registers;
  registers.set(cpu.sp, kStack);
  const UnwindRule rule = listing.inference->rule_at(listing.address_of(5), CodePosition::kInterrupted);
  ASSERT_EQ(step_to_caller(cpu, rule, {kStack, stack}, registers), StepResult::kMoved);
  EXPECT_EQ(registers.values[cpu.pc], 0xca11U);
  EXPECT_EQ(registers.values[cpu.sp], kStack + 64);
  EXPECT_EQ(registers.values[3], 0xb0bU);
}

TEST(Inference, TheByteBeforeAnX86CallMayLookLikeAPrefix) {
  const Listing listing(EM_X86_64, {{"53"},              // push %rbx
                                    {"48 8b f0"},        // mov %rax, %rsi, which ends like `lock`
                                    {"e8 05 00 00 00"},  // call the last line
                                    {"41 ff d0"},        // call *%r8
                                    {"eb f3"},           // jmp to the second line
                                    {"c3"}});
  for (const size_t line : {3, 4})
    EXPECT_EQ(listing.rule_at(listing.address_of(line) - 1, CodePosition::kInCall), "sp+16 [-8]");
}

TEST(Inference, AnI386CalleeMayPopItsArgument) {
  Listing(EM_386, {{"c2 04 00", "sp+4 [-4]"},        // ret $4
                   {"50", "sp+4 [-4]"},              // push %eax
                   {"e8 f7 ff ff ff", "sp+8 [-4]"},  // call the first line
                   {"c3", "sp+4 [-4]"}})             // ret
      .expect_rules();
}

TEST(Inference, AlignmentShowsThatAnUnknownI386CalleePopsItsArgument) {
  Listing(EM_386, {{"53", "sp+4 [-4]"},         // push %ebx
                   {"83 ec 14", "sp+8 [-4]"},   // sub $20, %esp
                   {"50", "sp+28 [-4]"},        // push %eax
                   {"ff d2", "sp+32 [-4]"},     // call *%edx
                   {"83 c4 14", "sp+28 [-4]"},  // add $20, %esp
                   {"5b", "sp+8 [-4]"},         // pop %ebx
                   {"c3", "sp+4 [-4]"}})        // ret
      .expect_rules();
}

TEST(Inference, AnI386SystemCallPopsNothingHoweverItIsAligned) {
  Listing(EM_386, {{"53 56", "sp+4 [-4]"},                  // push %ebx; push %esi
                   {"65 ff 15 10 00 00 00", "sp+12 [-4]"},  // call *%gs:0x10
                   {"5e 5b c3", "sp+12 [-4]"}})             // pop %esi; pop %ebx; ret
      .expect_rules();
}

TEST(Inference, ArgumentsInAnI386LandingPadAreNoFrame) {
  Listing(EM_386, {{"83 ec 0c", "unknown"},  // sub $12, %esp
                   {"50", "unknown"},        // push %eax
                   {"ff d2", "unknown"},     // call *%edx
                   {"0f 0b"}})               // ud2
      .expect_rules();
}

TEST(Inference, AMipsPrologueIsNotTheRestOfTheFunctionBeforeIt) {
  Listing(EM_MIPS, {{"27bdffe0", "sp+0 link"},            // addiu sp, sp, -32
                    {"afbf001c", "sp+32 link"},           // sw ra, 28(sp)
                    {"0320f809 00000000", "sp+32 [-4]"},  // jalr t9, which does not return
                    {"27bdffd0", "sp+0 link"},            // addiu sp, sp, -48
                    {"afbf002c", "sp+48 link"},           // sw ra, 44(sp)
                    {"0320f809 00000000", "sp+48 [-4]"},  // jalr t9
                    {"0000000d"}})                        // break
      .expect_rules();
}

TEST(Inference, Aarch64UsesItsFramePointerAfterAlloca) {
  Listing(EM_AARCH64, {{"a9be7bfd", "sp+0 link"},      // stp x29, x30, [sp, #-32]!
                       {"910003fd", "sp+32 [-24]"},    // mov x29, sp
                       {"cb2063ff", "r29+32 [-24]"},   // sub sp, sp, x0
                       {"d63f0020", "r29+32 [-24]"},   // blr x1
                       {"17ffffff", "r29+32 [-24]"}})  // b to the line before, for ever
      .expect_rules();
}

TEST(Inference, MipsClosesItsFrameInADelaySlot) {
  const Listing listing(EM_MIPS, {{"27bdffe0", "sp+0 link"},              // addiu sp, sp, -32
                                  {"afbf001c", "sp+32 link"},             // sw ra, 28(sp)
                                  {"0320f809 00000000", "sp+32 [-4]"},    // jalr t9
                                  {"8fbf001c", "sp+32 [-4]"},             // lw ra, 28(sp)
                                  {"03e00008 27bd0020", "sp+32 link"}});  // jr ra; addiu sp, sp, 32
  listing.expect_rules();
  EXPECT_EQ(listing.rule_at(listing.address_of(3) - 1, CodePosition::kInCall), "sp+32 [-4]");
}

TEST(Inference, ATailCallMayOpenASmallerFrame) {
  Listing(EM_MIPS, {{"27bdffc0", "sp+0 link"},             // addiu sp, sp, -64
                    {"afbf0010"},                          // sw ra, 16(sp)
                    {"10800003 00000000"},                 // beqz a0, the line after the loop
                    {"1000ffff 00000000", "sp+64 [-48]"},  // b to itself
                    {"10000001 27bd0040"},                 // b to the next function; addiu sp, sp, 64
                    {"27bdffe0"},                          // addiu sp, sp, -32
                    {"afbf001c"},                          // sw ra, 28(sp)
                    {"0320f809 00000000"},                 // jalr t9
                    {"0000000d"}})                         // break
      .expect_rules();
}

TEST(Inference, RiscvMixesSizesOfInstructions) {
  Listing(EM_RISCV, {{"1141", "sp+0 link"},       // addi sp, sp, -16
                     {"00113423", "sp+16 link"},  // sd ra, 8(sp)
                     {"9782", "sp+16 [-8]"},      // jalr a5
                     {"60a2", "sp+16 [-8]"},      // ld ra, 8(sp)
                     {"01010113", "sp+16 link"},  // addi sp, sp, 16
                     {"8082", "sp+0 link"}})      // ret
      .expect_rules();
}

TEST(Inference, AThreadStartsWhereItsFunctionIsFollowedByExit) {
  const Listing listing(EM_X86_64, {{"41 ff d1"}, {"89 c7 31 c0 b0 3c 0f 05 f4"}});
  EXPECT_EQ(listing.rule_at(listing.address_of(1) - 1, CodePosition::kInCall), "root");
}

Listing callers_and_callees() {
  return {EM_X86_64,
          {{"31 c0 c3"},        // 0: a leaf
           {"eb fb"},           // 1: jumps to that leaf
           {"ff e0"},           // 2: jumps anywhere
           {"e8 f4 ff ff ff"},  // 3: calls 0
           {"e8 f2 ff ff ff"},  // 4: calls 1
           {"e8 ef ff ff ff"},  // 5: calls 2
           {"ff d0"},           // 6: calls anything
           {"31 c0"},
           {"c3"}}};
}

TEST(Inference, AReturnAddressMustFollowACallThatCanLeadToTheCallee) {
  const Listing listing = callers_and_callees();
  const auto lines_that_call = [&](std::optional<uint64_t> callee) {
    std::vector<size_t> lines;
    for (size_t line = 0; line < 9; ++line) {
      if (listing.inference->follows_call(listing.address_of(line + 1), callee)) lines.push_back(line);
    }
    return lines;
  };
  EXPECT_THAT(lines_that_call(listing.address_of(0) + 2), testing::ElementsAre(3, 4, 5, 6));
  EXPECT_THAT(lines_that_call(listing.address_of(1)), testing::ElementsAre(4, 5, 6));
  EXPECT_THAT(lines_that_call(std::nullopt), testing::ElementsAre(5, 6));
}

TEST(FunctionStarts, IncludeThoseThatNothingCallsButNotCasesOrData) {
  const Listing listing(EM_ARM, {{"b510 4801 4798 4718"},  // push {r4, lr}; ldr r0, data; blx r3; bx r3
                                 {"0000b5b2"},             // data, which reads as a push
                                 {"2001 bd10"},            // a case: movs r0, #1; pop {r4, pc}
                                 {"2000 4770"},            // movs r0, #0; bx lr
                                 {"b508 4798 bd08"}});     // push {r3, lr}; blx r3; pop {r3, pc}
  EXPECT_THAT(find_function_starts(*listing.file),
              testing::ElementsAre(listing.address_of(0), listing.address_of(3), listing.address_of(4)));
  const AddressRange last{listing.address_of(4), listing.address_of(5)};
  EXPECT_THAT(find_function_starts(*listing.file, {&last, 1}), testing::ElementsAre(last.start));
}

TEST(Inference, GivesUpOnCodeThatGoesOnAndOnBranching) {
  std::string code = "\x53";
  while (code.size() < 4 << 20) code += "\x74\x02\xff\xd0";  // je over call *%rax
  const auto file = file_of_code(EM_X86_64, code + "\x5b\xc3");
  const auto inference = RuleInference::of(*file);
  EXPECT_EQ(inference->rule_at(kCodeStart + (2 << 20) + 1, CodePosition::kInterrupted).kind,
            UnwindRule::Kind::kUnknown);
  EXPECT_EQ(inference->rule_at(kCodeStart + code.size() - 4, CodePosition::kInterrupted).cfa.offset, 16);
  EXPECT_LT(inference->memory(), 1U << 20);
}

TEST(Inference, AgreesWithTheTablesOfRealLibraries) {
  int compared = 0;
  // Other CPUs, where cross compilers are installed.
  std::vector<std::filesystem::path> paths = {"/lib/x86_64-linux-gnu/libc.so.6",
                                              "/lib/aarch64-linux-gnu/libc.so.6", "/usr/lib32/libc.so.6",
                                              "/usr/lib32/libm.so.6"};
  for (const auto& folder : std::filesystem::directory_iterator("/usr"))
    paths.push_back(folder.path() / "lib/libc.so.6");
  // ARM's C library has its tables in a debug file.
  paths.emplace_back("/usr/arm-linux-gnueabihf/lib/libubsan.so.1");
  for (const auto& path : paths) {
    const auto file = ElfFile::open(path);
    if (!file || !Code::of(*file)) continue;
    const Tally tally = compare_rules(*file, *file, 20).instructions;
    if (tally.total() < 1000) continue;
    EXPECT_GT(tally.percent(Verdict::kRight) + tally.percent(Verdict::kOtherBase), 97) << path;
    EXPECT_LT(tally.percent(Verdict::kWrong), 0.1) << path;
    ++compared;
  }
  if (compared == 0) GTEST_SKIP() << "found no library with tables for a CPU that has a decoder";
}

}  // namespace
}  // namespace opaline
