#include "base/call.hpp"

#include <poll.h>
#include <sched.h>

namespace datadist {

Call::Call(std::string subject, Duration timeout)
    : subject_(std::move(subject)), timeout_(timeout), deadline_(Clock::now() + timeout) {}

void Call::cancel(const Error& reason) const {
  std::lock_guard lock(mutex_);
  if (reason_) return;
  reason_ = reason;
  stop_.request_stop();
  if (cancelled_) cancelled_->raise();
}

void Call::heed_interruption() const {
  if (interrupted(deadline_ - timeout_)) cancel(interruption());
}

void Call::check() const {
  if (stop_.stop_requested()) throw *reason_;
  if (Clock::now() >= deadline_) {
    throw Error(Status::kTimeout, subject_, " did not finish within ", to_seconds(timeout_), " s");
  }
}

void Call::await(int fd, short events) const {
  pollfd watched[] = {{fd, events, 0}, {cancelled_fd(), POLLIN, 0}};
  do {
    heed_interruption();
    check();
    if (::poll(watched, 2, milliseconds_until(next_look(deadline_))) < 0 && errno != EINTR) {
      throw Error(Status::kFailed, "poll failed: ", os_message(errno));
    }
  } while (watched[0].revents == 0);
}

void Call::await_soon(int fd, short events) const {
  pollfd watched{fd, events, 0};
  for (const Time until = Clock::now() + kPollBeforeSleep; Clock::now() < until; ::sched_yield()) {
    for (unsigned i = 0; i < kPollsPerYield; ++i) {
      if (::poll(&watched, 1, 0) > 0) return;
    }
  }
  await(fd, events);
}

int Call::cancelled_fd() const {
  std::lock_guard lock(mutex_);
  if (!cancelled_) cancelled_.emplace();
  return cancelled_->fd();
}

}  // namespace datadist
