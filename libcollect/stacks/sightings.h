#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "libcollect/stacks/kept_frames.h"

namespace opaline {

// The callers that looks found above one and the same inner frames, over time. They tell who the callers were
// at the time of a sample, where they can. Use from one thread.
class Sightings {
 public:
  using Callers = std::shared_ptr<const KeptFrames>;
  // The sightings in a row that make callers steady.
  static constexpr size_t kSteady = 16;

  // Whether other callers replaced some that were seen only briefly.
  enum class Flicker : uint8_t {
    kNone,
    kPossible,  // those were the first, and may have been there long before any look
    kCertain,
  };

  struct Answer {
    const KeptFrames* callers = nullptr;
    bool is_steady = false;
  };

  // `interval` is the usual time between looks.
  explicit Sightings(int64_t interval) : interval_(interval) {}

  // Times must not go back.
  Flicker add(int64_t time, Callers callers);
  // Looks at a thread that does not run all agree, and prove nothing. So callers are steady only if samples
  // came between their sightings. Call once the sightings up to `time` are added.
  void note_sample(int64_t time);
  // Null before the first sighting.
  [[nodiscard]] const KeptFrames* latest() const {
    return spells_.empty() ? nullptr : spells_.back().callers.get();
  }
  // Nullopt if the callers changed around that time, or no sighting is near enough.
  [[nodiscard]] std::optional<Answer> at(int64_t time) const;

  // Keeps only what questions about later times need.
  void forget_before(int64_t time);
  [[nodiscard]] size_t memory() const { return memory_; }

 private:
  // Sightings in a row that agree.
  struct Spell {
    Callers callers;
    int64_t first = 0;
    size_t count = 0;
    std::vector<int64_t> times{};  // the latest; never empty
    size_t followed = 0;           // the sightings that a sample came after, before the next
    int64_t last_followed = 0;
  };

  int64_t interval_;
  std::vector<Spell> spells_;
  bool has_changed_ = false;
  size_t memory_ = 0;
};

}  // namespace opaline
