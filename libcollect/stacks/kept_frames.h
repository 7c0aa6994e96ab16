#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "libcollect/images/code_image.h"

namespace opaline {

// Frames that outlast their walk, and so hold on to their images.
class KeptFrames {
 public:
  explicit KeptFrames(std::span<const StackFrame> frames) : frames_(frames.begin(), frames.end()) {
    for (const StackFrame& frame : frames) {
      if (std::ranges::find(images_, frame.image, &ImagePointer::get) == images_.end())
        images_.push_back(frame.image->shared_from_this());
    }
  }

  [[nodiscard]] std::span<const StackFrame> frames() const { return frames_; }
  [[nodiscard]] size_t memory() const {
    return (frames_.size() + images_.capacity() + 6) * sizeof(StackFrame);
  }

 private:
  std::vector<StackFrame> frames_;
  std::vector<ImagePointer> images_;
};

}  // namespace opaline
