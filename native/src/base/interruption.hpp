// Lets the user of the program that hosts the core end a long wait, as with Ctrl-C.
#pragma once

#include <algorithm>
#include <atomic>

#include "base/clock.hpp"

namespace datadist {

inline constexpr Duration kLookInterval = std::chrono::milliseconds(100);

// Says whether the calling thread is to give up. It may block briefly, so hold no lock.
inline std::atomic<bool (*)()> interruption_test{nullptr};

// When a wait that ends at `deadline` should next call interrupted().
inline Time next_look(Time deadline) { return std::min(deadline, Clock::now() + kLookInterval); }

// Work that `began` a moment ago never pays for the test, and longer work once in an interval.
inline bool interrupted(Time began) {
  thread_local Time looked;
  const Time now = Clock::now();
  if (now < std::max(began, looked) + kLookInterval) return false;
  looked = now;
  const auto test = interruption_test.load();
  return test && test();
}

inline Error interruption() { return Error(Status::kFailed, "the wait was interrupted"); }

}  // namespace datadist
