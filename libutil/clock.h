#pragma once

#include <algorithm>
#include <cstdint>
#include <ctime>

namespace opaline {

inline constexpr int64_t kMillisecond = 1'000'000;
inline constexpr int64_t kSecond = 1000 * kMillisecond;

inline constexpr int64_t kMinute = 60 * kSecond;
inline constexpr int64_t kHour = 60 * kMinute;
inline constexpr int64_t kDay = 24 * kHour;

inline double to_seconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / kSecond; }

// What to give `poll` so that it returns at a monotonic time, or within a minute.
inline int poll_timeout(int64_t until, int64_t now) {
  return static_cast<int>((std::clamp<int64_t>(until - now, 0, kMinute) + kMillisecond - 1) / kMillisecond);
}

inline int64_t to_nanoseconds(const timespec& time) { return int64_t{time.tv_sec} * kSecond + time.tv_nsec; }

inline int64_t read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return to_nanoseconds(time);
}

inline int64_t monotonic_now() { return read_clock(CLOCK_MONOTONIC); }
// Goes on while the machine sleeps, and never jumps.
inline int64_t time_since_boot() { return read_clock(CLOCK_BOOTTIME); }
inline int64_t wall_now() { return read_clock(CLOCK_REALTIME); }

// What the wall clock, as it is set now, read at a monotonic time.
inline int64_t to_wall_time(int64_t monotonic) { return monotonic + (wall_now() - monotonic_now()); }

}  // namespace opaline
