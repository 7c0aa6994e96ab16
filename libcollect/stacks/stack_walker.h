#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "libcollect/kernel/kernel_code.h"
#include "libcollect/stacks/stack_finisher.h"
#include "libevents/kernel/record_source.h"

namespace opaline {

struct StackLimits {
  size_t deepest = 0;  // frames that are kept
  size_t memory = 0;
  bool may_read_processes = false;  // whether they run while their samples are read
};

// Turns a sample into frames, innermost first: the kernel's, then the program's. A stack that ends early
// gets a `[cut]` root that says why; a caller is never guessed. Use from the draining thread.
class StackWalker {
 public:
  using JitOf = std::function<JitCode&(Process&)>;
  using TakeStack = std::function<void(std::span<const StackFrame>)>;

  StackWalker(ImageRegistry& images, KernelCode& kernel, JitOf jit_of, const SourceDescription& source,
              StackLimits limits);

  // The frames last until the next call. `round` is the number of the drain.
  std::span<const StackFrame> walk(const SampleRecord& sample, Task& task, int64_t time, uint64_t round);
  // For a process whose mappings cannot be known: `marker` stands for all its frames.
  std::span<const StackFrame> walk_kernel_only(const SampleRecord& sample, CodeImage& marker, uint64_t round);

  // Whether the last stack is cut, but its callers may yet be found. If so, one of the next two can follow.
  [[nodiscard]] bool is_unfinished() const { return is_unfinished_; }
  std::span<const StackFrame> finish_now();
  // Waiting brings more evidence. `take` is called by `end_slice` at the latest.
  void finish_later(TakeStack take);

  void end_slice();

 private:
  // Returns false if they end in a cut.
  bool add_kernel_frames(const SampleRecord& sample, uint64_t round);
  // Whether the stack at `interrupted` is also that of the last frame, which is at `sampled`.
  bool has_same_callers(uint64_t sampled, uint64_t interrupted);
  void follow_chain(const SampleRecord& sample, const Process& process);
  void unwind(const SampleRecord& sample, const Cpu& cpu, Task& task, int64_t time);
  [[nodiscard]] db::CutCause cause_of(WalkEnd end, const SampleRecord& sample) const;
  void cut(db::CutCause cause) { frames_.push_back(cut_frame(cause)); }
  [[nodiscard]] StackFrame cut_frame(db::CutCause cause) const {
    return {cut_.get(), static_cast<uint64_t>(cause)};
  }
  void limit_depth(std::vector<StackFrame>& frames) const;
  std::span<const StackFrame> join(std::span<const StackFrame> cut_stack,
                                   const StackFinisher::Outcome& outcome);
  const Cpu* cpu_for(uint8_t word_size);

  KernelCode& kernel_;
  std::string architecture_;
  std::endian order_;
  size_t deepest_;
  size_t longest_chain_;
  CodeSources sources_;
  FrameWalker walker_{sources_};
  std::vector<StackFrame>& frames_ = walker_.frames();
  std::optional<StackFinisher> finisher_;
  bool is_unfinished_ = false;
  std::vector<StackFrame> joined_;
  ImagePointer cut_ = make_marker(db::kCutImage);
  ImagePointer unknown_ = make_marker(db::kUnknownImage);
  const Cpu* cpu_ = nullptr;
};

}  // namespace opaline
