// Owned file descriptors.
#pragma once

#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "base/error.hpp"

namespace datadist {

class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() {
    if (fd_ >= 0) ::close(fd_);
  }

  // Takes the result of a system call that makes a descriptor.
  static Fd checked(int result, const char* what) {
    if (result < 0) throw Error(Status::kFailed, "cannot create ", what, ": ", os_message(errno));
    return Fd(result);
  }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// A flag that poll() can wait for.
class Signal {
 public:
  int fd() const { return fd_.get(); }
  void raise() const { ::eventfd_write(fd(), 1); }
  void clear() const {
    eventfd_t ignored;
    ::eventfd_read(fd(), &ignored);
  }

 private:
  Fd fd_ = Fd::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "an eventfd");
};

}  // namespace datadist
