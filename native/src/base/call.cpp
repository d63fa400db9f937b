#include "base/call.hpp"

#include <poll.h>

namespace datadist {

Call::Call(std::string subject, Duration timeout)
    : subject_(std::move(subject)), timeout_(timeout), deadline_(Clock::now() + timeout) {}

void Call::cancel(const Error& reason) {
  std::call_once(first_cancel_, [&] {
    reason_ = reason;
    stop_.request_stop();
    cancelled_.raise();
  });
}

void Call::check() const {
  if (stop_.stop_requested()) throw *reason_;
  if (Clock::now() >= deadline_) {
    throw Error(Status::kTimeout, subject_, " did not finish within ", to_seconds(timeout_), " s");
  }
}

void Call::await(int fd, short events) const {
  pollfd watched[] = {{fd, events, 0}, {cancelled_.fd(), POLLIN, 0}};
  do {
    check();
    if (::poll(watched, 2, milliseconds_until(deadline_)) < 0 && errno != EINTR) {
      throw Error(Status::kFailed, "poll failed: ", os_message(errno));
    }
  } while (watched[0].revents == 0);
}

}  // namespace datadist
