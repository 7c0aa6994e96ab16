// On i386 a function that returns a structure pops an argument, and nothing at the call says so. But most
// code keeps the stack at a multiple of 16 for each call, so what follows the call gives it away.
#pragma once

#include <functional>
#include <optional>

#include "libimage/unwind/inference/path_walk.h"

namespace opaline {

constexpr int32_t kX86CallAlignment = 16;

// Whether the call before `return_address` enters the kernel, or only fetches that address. These pop
// nothing, and are made with any alignment.
bool is_i386_helper_call(Code& code, std::optional<uint64_t> target, uint64_t return_address);

class CallAlignment {
 public:
  // What is known of a call from its callee alone.
  using Known = std::function<CallOutcome(std::optional<uint64_t> target, uint64_t return_address, Budget&)>;

  // `code` must outlive this object.
  CallAlignment(Code& code, Known known) : code_(code), known_(std::move(known)) {}

  // What the code at `return_address` expects of the call before it.
  CallOutcome expected_at(uint64_t return_address, Budget& budget);

  [[nodiscard]] size_t memory() const { return expected_.bucket_count() * 32; }

 private:
  bool is_unsure_call(const Instruction& instruction, uint64_t address, Budget& budget);
  std::optional<int32_t> bytes_missing(uint64_t return_address, Budget& budget);
  std::optional<int32_t> bytes_missing_near(uint64_t start, Budget& budget);
  bool are_most_calls_aligned();

  Code& code_;
  Known known_;
  HashMap<uint64_t, CallOutcome> expected_;
  std::optional<bool> is_kept_;  // by this file; found out when it first matters
};

}  // namespace opaline
