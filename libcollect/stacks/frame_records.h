// A frame record is the pair of a caller's frame pointer and a return address. The kernel follows them at the
// very moment of the sample, however far they lead, so its chain can finish a walk that left the copy.
#pragma once

#include "libcollect/stacks/frame_walker.h"

namespace opaline {

// What the kernel saw of the program.
struct SampledState {
  Cursor cursor;
  StackCopy stack;
  std::span<const uint64_t> chain;  // the interrupted address, and then one for each frame record
};

// The return addresses that the chain has for the callers of `last`.
std::span<const uint64_t> callers_in_chain(const SampledState& sampled, const Cursor& last);

// Adds the callers of the walker's last frame, whose state is `last`, and returns true if they reach a root.
// Code that keeps no record would hide its caller, so where there is any, it adds nothing.
bool finish_by_frame_records(FrameWalker& walker, const SampledState& sampled, const Cursor& last);

}  // namespace opaline
