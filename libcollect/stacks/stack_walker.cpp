#include "libcollect/stacks/stack_walker.h"

#include <algorithm>

namespace opaline {
namespace {

using db::CutCause;

constexpr size_t kDeepestInAHurry = 8;
constexpr size_t kPrefetched = 3 << 10;

// The addresses that follow a context marker, up to the next one.
std::span<const uint64_t> chain_part(std::span<const uint64_t> chain, uint64_t context) {
  auto first = std::ranges::find(chain, context);
  if (first != chain.end()) ++first;
  return {first, std::find_if(first, chain.end(), [](uint64_t entry) { return entry >= PERF_CONTEXT_MAX; })};
}

// A precise sample gives the instruction that caused it, but its stack is that of an interrupt which came a
// little later. Without the bounds of functions, only a step of a few instructions is taken to stay in one.
bool is_near(uint64_t sampled, uint64_t interrupted) {
  constexpr uint64_t kNear = 64;
  return std::max(sampled, interrupted) - std::min(sampled, interrupted) <= kNear;
}

// Leaves out the Thumb bit, or the signature above the highest address in use.
uint64_t code_address_mask(const Cpu& cpu, const AddressSpace& space) {
  if (cpu.machine == EM_ARM) return ~uint64_t{1};
  if (cpu.machine != EM_AARCH64) return UINT64_MAX;
  return (uint64_t{1} << std::clamp<uint64_t>(std::bit_width(space.highest_address() - 1), 36, 52)) - 1;
}

}  // namespace

bool StackWalker::add_kernel_frames(const SampleRecord& sample, uint64_t round) {
  frames_.clear();
  if (sample.mode == CpuMode::kOther) frames_.push_back({unknown_.get(), 0});
  if (sample.mode != CpuMode::kKernel) return true;
  frames_.push_back(kernel_.locate(sample.ip, round));
  const auto chain = chain_part(sample.chain, PERF_CONTEXT_KERNEL);
  if (sample.is_precise && !chain.empty() && !is_near(sample.ip, chain[0])) {
    cut(CutCause::kSkid);
    return false;
  }
  for (size_t i = 1; i < chain.size(); ++i) {
    const StackFrame frame = kernel_.locate(chain[i] - 1, round);
    if (frame != frames_.back() || frame.image->description.kind != db::ImageKind::kMarker)
      frames_.push_back(frame);
  }
  if (chain.size() < longest_chain_) return true;
  cut(CutCause::kTooDeep);
  return false;
}

bool StackWalker::has_same_callers(uint64_t sampled, uint64_t interrupted, const Mapping* mapping) {
  if (sampled == interrupted) return true;
  if (mapping == nullptr || interrupted < mapping->start || interrupted >= mapping->end) return false;
  const StackFrame& frame = frames_.back();
  UnwindTables* const tables =
      frame.image == mapping->image.get() ? images_.unwind_tables_of(*frame.image) : nullptr;
  const auto function = tables == nullptr ? std::nullopt : tables->function_start(frame.offset);
  if (!function) return is_near(sampled, interrupted);
  const uint64_t later = frame.offset + (interrupted - sampled);
  const UnwindRule rule = tables->rule_at(frame.offset, CodePosition::kInterrupted);
  return tables->function_start(later) == function &&
         tables->rule_at(later, CodePosition::kInterrupted) == rule;
}

Mapping* StackWalker::add_user_frame(uint64_t address) {
  if (last_mapping_ == nullptr || address < last_mapping_->start || address >= last_mapping_->end) {
    last_mapping_ = process_->space.find(address);
    if (last_mapping_ == nullptr) return nullptr;
  }
  Mapping& mapping = *last_mapping_;
  if (CodeImage* const image = images_.image_of(process_->pid, mapping)) {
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
    const Mapping* const mapping = add_user_frame(sample.ip);
    if (mapping == nullptr) frames_.push_back({unknown_.get(), 0});
    if (sample.is_precise && !chain.empty() && !has_same_callers(sample.ip, chain[0], mapping))
      return cut(CutCause::kSkid);
  } else if (!chain.empty() && add_user_frame(chain[0]) == nullptr) {
    return cut(CutCause::kNoUserStack);
  }
  // Only a kernel thread's stack is whole without a user's part.
  if (chain.empty() && sample.wants_stack && process_->space.highest_address() != 0)
    return cut(CutCause::kNoUserStack);
  for (size_t i = 1; i < chain.size() && chain[i] != 0; ++i) {
    if (frames_.size() >= deepest_) return cut(CutCause::kTooDeep);
    if (add_user_frame(chain[i] - 1) == nullptr) return cut(CutCause::kNoFramePointer);
  }
  if (chain_part(sample.chain, PERF_CONTEXT_KERNEL).size() + chain.size() >= longest_chain_)
    cut(CutCause::kTooDeep);
}

const UnwindRule& StackWalker::rule_for_last_frame(const Mapping& mapping, const Cpu& cpu,
                                                   CodePosition position) {
  const StackFrame& frame = frames_.back();
  if (frame.image != mapping.image.get()) return frame_pointer_rule_;
  UnwindTables* const tables = images_.unwind_tables_of(*frame.image);
  return tables != nullptr && tables->cpu() == &cpu ? tables->rule_at(frame.offset, position) : no_rule_;
}

bool StackWalker::last_frame_is_caller(const Mapping& mapping) {
  const StackFrame& caller = frames_.back();
  const StackFrame& callee = frames_[frames_.size() - 2];
  if (caller.image != mapping.image.get()) return true;  // generated code cannot be read
  UnwindTables* const tables = images_.unwind_tables_of(*caller.image);
  const auto target = callee.image == caller.image ? std::optional(callee.offset) : std::nullopt;
  return tables != nullptr && tables->is_caller(caller.offset, target);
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
  const auto chain = chain_part(sample.chain, PERF_CONTEXT_USER);
  const uint64_t interrupted = chain.empty() ? registers.values[cpu.pc] : chain[0];
  if (sample.mode == CpuMode::kUser) registers.set(cpu.pc, sample.ip);
  size_t fetched = 0;
  CodePosition position = CodePosition::kInterrupted;
  CutCause cause_if_unmapped = CutCause::kNoUserStack;
  bool was_inferred = false;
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
    if (sample.is_precise && frames_.size() == 1 && !has_same_callers(sample.ip, interrupted, mapping))
      return cut(CutCause::kSkid);
    if (was_inferred && !last_frame_is_caller(*mapping)) {
      frames_.pop_back();
      return cut(CutCause::kNoTables);
    }
    const UnwindRule& rule = rule_for_last_frame(*mapping, cpu, position);
    // Nothing called the code that a signal handler returns to.
    if (rule.kind == UnwindRule::Kind::kSignal && position == CodePosition::kInCall) ++frames_.back().offset;
    const StepResult result = step_to_caller(cpu, rule, stack, registers);
    if (result == StepResult::kOutermost) return;
    if (result != StepResult::kMoved) return cut(cause_of(result, sample));
    if (frames_.size() >= deepest) return cut(sample.is_behind ? CutCause::kFellBehind : CutCause::kTooDeep);
    position = rule.kind == UnwindRule::Kind::kSignal ? CodePosition::kInterrupted : CodePosition::kInCall;
    was_inferred = rule.is_inferred;
    const bool had_tables = rule.kind != UnwindRule::Kind::kFramePointer && !rule.is_inferred;
    cause_if_unmapped = had_tables ? CutCause::kBadFrame : CutCause::kNoTables;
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
  if (add_kernel_frames(sample, round)) {
    const Cpu* const cpu = sample.word_size == 0 ? nullptr : cpu_for(sample.word_size);
    cpu != nullptr ? unwind(sample, *cpu) : follow_chain(sample);
  }
  if (frames_.size() > deepest_ + (frames_.back().image == cut_.get() ? 1 : 0)) {
    frames_.resize(deepest_);
    cut(CutCause::kTooDeep);
  }
  return frames_;
}

std::span<const StackFrame> StackWalker::walk_kernel_only(const SampleRecord& sample, CodeImage& marker,
                                                          uint64_t round) {
  if (!add_kernel_frames(sample, round)) return frames_;
  if (frames_.empty() || !sample.chain.empty()) frames_.push_back({&marker, 0});
  return frames_;
}

}  // namespace opaline
