#pragma once

#include <chrono>

#include "base/error.hpp"

namespace datadist {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline constexpr int kMaxSeconds = 1'000'000;
// Waking a thread costs several round trips on a fast network, so a waiter polls this long first.
inline constexpr Duration kPollBeforeSleep = std::chrono::microseconds(200);
// The thread that is to answer may be waiting for this very core, so a poller yields now and then.
inline constexpr unsigned kPollsPerYield = 8;

inline Duration checked_duration(double seconds, const char* name) {
  if (!(seconds > 0 && seconds <= kMaxSeconds)) {  // Written so that NaN fails too.
    throw Error(Status::kParamInvalid, name, " must be above 0 and at most ", kMaxSeconds,
                " seconds, not ", seconds);
  }
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

inline double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// Rounded up, so that a wait of this length never ends early.
inline int milliseconds_until(Time time) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(time - Clock::now()).count();
  return left > 0 ? static_cast<int>(left) : 0;
}

}  // namespace datadist
