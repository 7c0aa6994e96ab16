#include "daemon/stack_walker.h"

#include <algorithm>

namespace opaline {
namespace {

using db::CutCause;

constexpr size_t kDeepestInAHurry = 8;
constexpr size_t kPrefetched = 3 << 10;
constexpr size_t kKernelChainLimit = 127;  // the default of kernel.perf_event_max_stack

// The addresses that follow a context marker, up to the next one.
std::span<const uint64_t> chain_part(std::span<const uint64_t> chain, uint64_t context) {
  auto first = std::ranges::find(chain, context);
  if (first != chain.end()) ++first;
  return {first, std::find_if(first, chain.end(), [](uint64_t entry) { return entry >= PERF_CONTEXT_MAX; })};
}

// Leaves out the Thumb bit, or the signature above the highest address in use.
uint64_t code_address_mask(const Cpu& cpu, const AddressSpace& space) {
  if (cpu.machine == EM_ARM) return ~uint64_t{1};
  if (cpu.machine != EM_AARCH64) return UINT64_MAX;
  return (uint64_t{1} << std::clamp<uint64_t>(std::bit_width(space.highest_address() - 1), 36, 52)) - 1;
}

}  // namespace

void StackWalker::add_kernel_frames(const SampleRecord& sample, uint64_t round) {
  frames_.clear();
  if (sample.mode == CpuMode::kOther) frames_.push_back({unknown_.get(), 0});
  if (sample.mode != CpuMode::kKernel) return;
  frames_.push_back(kernel_.locate(sample.ip, round));
  const auto chain = chain_part(sample.chain, PERF_CONTEXT_KERNEL);
  for (size_t i = 1; i < chain.size(); ++i) {
    const StackFrame frame = kernel_.locate(chain[i] - 1, round);
    if (frame != frames_.back() || frame.image->description.kind != db::ImageKind::kMarker)
      frames_.push_back(frame);
  }
}

Mapping* StackWalker::add_user_frame(uint64_t address) {
  if (last_mapping_ == nullptr || address < last_mapping_->start || address >= last_mapping_->end) {
    last_mapping_ = process_->space.find(address);
    if (last_mapping_ == nullptr) return nullptr;
  }
  Mapping& mapping = *last_mapping_;
  CodeImage* const image = mapping.file ? &images_.image_of(process_->pid, mapping) : nullptr;
  // Some JIT compilers map shared memory twice, to write it here and run it there.
  if (image != nullptr && (image->files.binary || !image->description.path.starts_with("/memfd:"))) {
    frames_.push_back({image, address - mapping.start + mapping.offset});
  } else {
    JitCode& jit = jit_of_(*process_);
    frames_.push_back({&jit.image(), jit.site_at(address, time_)});
  }
  return &mapping;
}

void StackWalker::follow_chain(const SampleRecord& sample) {
  const auto chain = chain_part(sample.chain, PERF_CONTEXT_USER);
  if (sample.mode == CpuMode::kUser) {
    if (add_user_frame(sample.ip) == nullptr) frames_.push_back({unknown_.get(), 0});
  } else if (!chain.empty() && add_user_frame(chain[0]) == nullptr) {
    return cut(CutCause::kNoUserStack);
  }
  for (size_t i = 1; i < chain.size() && chain[i] != 0; ++i) {
    if (frames_.size() >= deepest_) return cut(CutCause::kTooDeep);
    if (add_user_frame(chain[i] - 1) == nullptr) return cut(CutCause::kNoFramePointer);
  }
  if (frames_.size() == kKernelChainLimit) cut(CutCause::kTooDeep);
}

const UnwindRule& StackWalker::rule_for_last_frame(const Mapping& mapping, const Cpu& cpu,
                                                   CodePosition position) {
  const StackFrame& frame = frames_.back();
  if (frame.image != mapping.image.get()) return frame_pointer_rule_;
  UnwindTables* const tables = images_.unwind_tables_of(*frame.image);
  return tables != nullptr && tables->cpu() == &cpu ? tables->rule_at(frame.offset, position) : no_rule_;
}

CutCause StackWalker::cause_of(StepResult result, const SampleRecord& sample) const {
  if (result == StepResult::kPastCopy)
    return sample.stack_is_whole ? CutCause::kNoUserStack : CutCause::kStackCopy;
  if (result == StepResult::kBadFrame) return CutCause::kBadFrame;
  const auto& tables = frames_.back().image->unwind_tables;
  return tables && tables->is_over_limit() ? CutCause::kMemoryLimit : CutCause::kNoTables;
}

void StackWalker::unwind(const SampleRecord& sample, const Cpu& cpu) {
  Registers registers = registers_from_sample(cpu, sample.register_mask, sample.registers);
  const StackCopy stack{registers.values[cpu.sp], sample.stack, order_};
  const uint64_t mask = code_address_mask(cpu, process_->space);
  const size_t deepest = sample.is_behind ? std::min(frames_.size() + kDeepestInAHurry, deepest_) : deepest_;
  if (sample.mode == CpuMode::kUser) registers.set(cpu.pc, sample.ip);
  size_t fetched = 0;
  CodePosition position = CodePosition::kInterrupted;
  CutCause cause_if_unmapped = CutCause::kNoUserStack;
  for (;;) {
    // Another CPU wrote the copy, and the walk would wait for each line of it in turn.
    const uint64_t wanted =
        std::min<uint64_t>(registers.values[cpu.sp] - stack.start + kPrefetched, stack.bytes.size());
    for (; fetched < wanted; fetched += 64) __builtin_prefetch(&stack.bytes[fetched]);
    const Mapping* const mapping =
        add_user_frame((registers.values[cpu.pc] & mask) - (position == CodePosition::kInCall ? 1 : 0));
    if (mapping == nullptr) {
      if (frames_.empty()) frames_.push_back({unknown_.get(), 0});
      return cut(cause_if_unmapped);
    }
    const UnwindRule& rule = rule_for_last_frame(*mapping, cpu, position);
    // Nothing called the code that a signal handler returns to.
    if (rule.kind == UnwindRule::Kind::kSignal && position == CodePosition::kInCall) ++frames_.back().offset;
    const StepResult result = step_to_caller(cpu, rule, stack, registers);
    if (result == StepResult::kOutermost) return;
    if (result != StepResult::kMoved) return cut(cause_of(result, sample));
    if (frames_.size() >= deepest) return cut(sample.is_behind ? CutCause::kFellBehind : CutCause::kTooDeep);
    position = rule.kind == UnwindRule::Kind::kSignal ? CodePosition::kInterrupted : CodePosition::kInCall;
    cause_if_unmapped =
        rule.kind == UnwindRule::Kind::kFramePointer ? CutCause::kNoTables : CutCause::kBadFrame;
  }
}

const Cpu* StackWalker::cpu_for(uint8_t word_size) {
  if (cpu_ == nullptr || cpu_->word_size != word_size) {
    cpu_ = find_cpu(architecture_, word_size);
    if (cpu_ != nullptr) frame_pointer_rule_ = frame_pointer_rule(*cpu_);
  }
  return cpu_;
}

std::span<const StackFrame> StackWalker::walk(const SampleRecord& sample, Process& process, int64_t time,
                                              uint64_t round) {
  process_ = &process;
  last_mapping_ = nullptr;
  time_ = time;
  add_kernel_frames(sample, round);
  if (const Cpu* const cpu = sample.word_size == 0 ? nullptr : cpu_for(sample.word_size)) {
    unwind(sample, *cpu);
  } else {
    follow_chain(sample);
  }
  if (frames_.size() > deepest_ + (frames_.back().image == cut_.get() ? 1 : 0)) {
    frames_.resize(deepest_);
    cut(CutCause::kTooDeep);
  }
  return frames_;
}

std::span<const StackFrame> StackWalker::walk_kernel_only(const SampleRecord& sample, CodeImage& marker,
                                                          uint64_t round) {
  add_kernel_frames(sample, round);
  if (frames_.empty() || !sample.chain.empty()) frames_.push_back({&marker, 0});
  return frames_;
}

}  // namespace opaline
