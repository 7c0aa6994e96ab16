#pragma once

#include <memory>

#include "libimage/unwind/inference/rule_from_return.h"
#include "libimage/unwind/inference/rule_from_start.h"

namespace opaline {

// Works out unwinding rules from a file's instructions, for code without tables. The file is untrusted: an
// answer takes a bounded number of steps, and a few megabytes. Addresses are the linker's, without the Thumb
// bit. Use from one thread.
class RuleInference {
 public:
  // Null for a CPU without a decoder. `file` must outlive the result.
  static std::unique_ptr<RuleInference> of(const ElfFile& file);
  explicit RuleInference(Code code) : code_(std::move(code)) {}
  RuleInference(const RuleInference&) = delete;
  RuleInference& operator=(const RuleInference&) = delete;

  // Of kind kUnknown where the code does not tell.
  UnwindRule rule_at(uint64_t address, CodePosition position);

  // Whether a call that can lead to `callee` returns to `return_address`. No callee stands for another file.
  bool follows_call(uint64_t return_address, std::optional<uint64_t> callee);
  bool follows_no_call(uint64_t return_address) { return code_.calls_before(return_address).empty(); }
  bool can_lead_to(uint64_t function, std::optional<uint64_t> callee) {
    return callees_.can_lead_to(function, callee);
  }

  // Whether the code at `entry` leads to `address` without leaving the `size` bytes that follow it.
  bool is_start_code(uint64_t address, uint64_t entry, uint64_t size);

  [[nodiscard]] size_t memory() const;

 private:
  // How the code before a return address leaves.
  struct Call {
    enum class Kind : uint8_t { kNone, kDirect, kIndirect };
    Kind kind = Kind::kNone;
    uint64_t target = 0;
  };

  Call call_before(uint64_t return_address);
  bool ends_thread(uint64_t return_address);

  Code code_;
  Callees callees_{code_};
  RuleFromReturn from_return_{code_, callees_};
  RuleFromStart from_start_{code_, callees_};
  HashMap<uint64_t, Call> calls_;
};

}  // namespace opaline
