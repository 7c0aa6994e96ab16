#include "libcollect/session_publisher.h"

#include "libutil/clock.h"

namespace opaline {

void SessionPublisher::consider(std::span<const PendingSlice> slices) {
  if (place_ != Place::kNowhere || slices.empty()) return;
  const db::Slice& first = slices.front().slice;
  if (!first_slice_begin_) first_slice_begin_ = first.time.begin;
  for (const PendingSlice& one : slices) has_samples_ |= one.slice.samples() != 0;
  const int64_t duration = first.time.end - *first_slice_begin_;
  const bool may_yet_fail_at_once = !first.ends_run && duration < kSecond;
  if (!has_samples_ || may_yet_fail_at_once) return;
  const bool has_failed = has_command_failed_ && first.ends_run;
  // A program such as grep or diff also ends with an error when all is well, but then takes its usual time.
  const bool is_mistake = has_failed && duration < store_.current_duration() / 2;
  if (is_mistake) store_.divert_to(kFailedProfile);
  place_ = is_mistake ? Place::kFailed : Place::kCurrent;
}

void SessionPublisher::publish_if_due() {
  if (place_ != Place::kNowhere) store_.publish();
}

}  // namespace opaline
