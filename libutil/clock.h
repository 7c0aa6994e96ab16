#pragma once

#include <cstdint>
#include <ctime>

namespace opaline {

inline constexpr int64_t kMillisecond = 1'000'000;
inline constexpr int64_t kSecond = 1000 * kMillisecond;

inline int64_t to_nanoseconds(const timespec& time) { return int64_t{time.tv_sec} * kSecond + time.tv_nsec; }

inline int64_t read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return to_nanoseconds(time);
}

inline int64_t monotonic_now() { return read_clock(CLOCK_MONOTONIC); }
inline int64_t wall_now() { return read_clock(CLOCK_REALTIME); }

// What the wall clock, as it is set now, read at a monotonic time.
inline int64_t to_wall_time(int64_t monotonic) { return monotonic + (wall_now() - monotonic_now()); }

}  // namespace opaline
