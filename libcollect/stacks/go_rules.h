#pragma once

#include <memory>
#include <optional>

#include "libcollect/images/code_image.h"
#include "libimage/elf/go_table.h"

namespace opaline {

enum class GoRole : uint8_t {
  kNotGo,
  kFrameless,
  kFramed,         // the frame pointer is its own
  kSwitchesStack,  // its rule holds only on the stack that it came from
  kCallsC,         // likewise, and it has noted on the system stack which goroutine that is
  kCallsVdso,      // likewise, and the frame pointer is still its own; only on AArch64
};

inline bool is_switch(GoRole role) {
  return role == GoRole::kSwitchesStack || role == GoRole::kCallsC || role == GoRole::kCallsVdso;
}

struct FrameRule {
  const UnwindRule* rule = nullptr;
  GoRole go = GoRole::kNotGo;
};

// The addresses at which `asmcgocall` keeps the goroutine, and how many bytes of its stack are in use.
struct GoCallSlots {
  uint64_t goroutine = 0;
  uint64_t depth = 0;
};

// What leads from a thread's system stack to the goroutine for which `systemstack` runs, on AArch64.
struct GoThread {
  uint64_t system_goroutine = 0;  // its `g0`
  uint64_t current_field = 0;     // the offset of `curg` in its `m`
};

// The unwinding rules of one image's Go functions, from the table that Go's runtime uses. Use from one
// thread.
class GoRules {
 public:
  // Null unless Go built the image for x86-64 or AArch64. The image must outlive the result.
  static std::unique_ptr<GoRules> of(const CodeImage& image);
  GoRules(const ImageFiles& files, const Cpu& cpu, GoTable table) : files_(files), cpu_(cpu), table_(table) {}

  [[nodiscard]] const Cpu& cpu() const { return cpu_; }
  // Has no rule for C code. The rule lasts until the next call.
  FrameRule rule_at(uint64_t offset, CodePosition position);
  // Nullopt for C code.
  [[nodiscard]] std::optional<uint64_t> function_start(uint64_t offset) const;
  // For a frame that calls C at `offset`, with that stack pointer.
  std::optional<GoCallSlots> call_slots(uint64_t offset, uint64_t sp);
  // Nullopt unless the call at `offset` is the one that `systemstack` makes on the system stack.
  [[nodiscard]] std::optional<GoThread> thread_at(uint64_t offset, const Registers& registers) const;

  [[nodiscard]] size_t memory() const { return entries_.bucket_count() * 24 + size_t{rules_.size()} * 160; }

 private:
  struct Entry {
    uint32_t rule = 0;
    GoRole role = GoRole::kNotGo;
  };

  [[nodiscard]] GoRole role_of(const GoFunction& function, uint64_t address, uint32_t frame_size) const;
  Entry find_entry(uint64_t offset, CodePosition position);
  [[nodiscard]] UnwindRule plain_rule(int32_t frame_size, CodePosition position) const;
  [[nodiscard]] UnwindRule rule_of(const GoFunction& function, int32_t frame_size,
                                   CodePosition position) const;

  const ImageFiles& files_;
  const Cpu& cpu_;
  GoTable table_;
  HashMap<uint64_t, Entry> entries_;
  Interner<UnwindRule> rules_;
  std::optional<uint8_t> goroutine_slot_;  // from the stack pointer, on x86-64
};

// The Go rules of all images, within a limit of memory.
class GoImages {
 public:
  explicit GoImages(size_t memory_limit) : memory_limit_(memory_limit) {}

  // Null for an image without Go code. The pointer lasts until `trim`.
  GoRules* rules_of(CodeImage& image);
  // Forgets the images that have gone, and all rules if they are over the limit.
  void trim();

 private:
  struct Entry {
    std::weak_ptr<CodeImage> image;
    std::unique_ptr<GoRules> rules;
  };

  size_t memory_limit_;
  HashMap<const CodeImage*, Entry> images_;
};

}  // namespace opaline
