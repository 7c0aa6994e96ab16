#pragma once

#include <functional>
#include <span>
#include <vector>

#include "libcollect/kernel/kernel_code.h"
#include "libcollect/processes/image_registry.h"
#include "libcollect/processes/process_table.h"
#include "libcollect/runtimes/jit_code.h"
#include "libevents/kernel/record_source.h"

namespace opaline {

struct StackLimits {
  size_t deepest = 0;        // frames that are kept
  size_t longest_chain = 0;  // addresses that the kernel gives
};

// Turns a sample into frames, innermost first: the kernel's, then the program's. A stack that ends early
// gets a `[cut]` root that says why; a caller is never guessed. Use from the draining thread.
class StackWalker {
 public:
  using JitOf = std::function<JitCode&(Process&)>;

  StackWalker(ImageRegistry& images, KernelCode& kernel, JitOf jit_of, std::string architecture,
              std::endian order, StackLimits limits)
      : images_(images),
        kernel_(kernel),
        jit_of_(std::move(jit_of)),
        architecture_(std::move(architecture)),
        order_(order),
        deepest_(limits.deepest),
        longest_chain_(limits.longest_chain) {}

  // The frames last until the next call. `round` is the number of the drain.
  std::span<const StackFrame> walk(const SampleRecord& sample, Process& process, int64_t time,
                                   uint64_t round);
  // For a process whose mappings cannot be known: `marker` stands for all its frames.
  std::span<const StackFrame> walk_kernel_only(const SampleRecord& sample, CodeImage& marker, uint64_t round);

 private:
  // Returns false if they end in a cut.
  bool add_kernel_frames(const SampleRecord& sample, uint64_t round);
  // Whether the stack at `interrupted` is also that of the last frame, which is at `sampled`.
  bool has_same_callers(uint64_t sampled, uint64_t interrupted, const Mapping* mapping);
  void follow_chain(const SampleRecord& sample);
  void unwind(const SampleRecord& sample, const Cpu& cpu);
  // Null if nothing is mapped there.
  Mapping* add_user_frame(uint64_t address);
  const UnwindRule& rule_for_last_frame(const Mapping& mapping, const Cpu& cpu, CodePosition position);
  bool last_frame_is_caller(const Mapping& mapping);
  [[nodiscard]] db::CutCause cause_of(StepResult result, const SampleRecord& sample) const;
  void cut(db::CutCause cause) { frames_.push_back({cut_.get(), static_cast<uint64_t>(cause)}); }
  const Cpu* cpu_for(uint8_t word_size);

  ImageRegistry& images_;
  KernelCode& kernel_;
  JitOf jit_of_;
  std::string architecture_;
  std::endian order_;
  size_t deepest_;
  size_t longest_chain_;
  ImagePointer cut_ = make_marker(db::kCutImage);
  ImagePointer unknown_ = make_marker(db::kUnknownImage);
  std::vector<StackFrame> frames_;
  const Cpu* cpu_ = nullptr;
  UnwindRule frame_pointer_rule_;
  const UnwindRule no_rule_;

  // For one walk.
  Process* process_ = nullptr;
  Mapping* last_mapping_ = nullptr;
  int64_t time_ = 0;
};

}  // namespace opaline
