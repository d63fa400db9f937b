// The deadline and the cancellation of one blocking operation. Every wait goes through a Call.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/interruption.hpp"

namespace datadist {

class Call {
 public:
  // `subject` starts the message of a timeout, as in "the pull from 'p0'".
  Call(std::string subject, Duration timeout);

  // From any thread. The first reason wins.
  void cancel(const Error& reason) const;
  // Cancels the call if the user has interrupted this thread. Hold no lock.
  void heed_interruption() const;

  // Throws once the call is cancelled or past its deadline.
  void check() const;

  // Waits until poll() reports `events`, an error or a hang-up on `fd`.
  void await(int fd, short events) const;
  // The same for an answer that is due within microseconds: it polls briefly before it sleeps.
  void await_soon(int fd, short events) const;

  template <class Predicate>
  void await(std::condition_variable_any& changed, std::unique_lock<std::mutex>& lock,
             Predicate ready) const {
    while (!changed.wait_until(lock, stop_.get_token(), next_look(deadline_), ready)) {
      lock.unlock();
      heed_interruption();
      lock.lock();
      check();
    }
  }

 private:
  int cancelled_fd() const;

  const std::string subject_;
  const Duration timeout_;
  const Time deadline_;
  mutable std::stop_source stop_;
  mutable std::mutex mutex_;
  mutable std::optional<Signal> cancelled_;  // Made late: most small pulls never sleep.
  mutable std::optional<Error> reason_;      // Written once, before the stop is requested.
};

}  // namespace datadist
