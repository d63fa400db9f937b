// Sends without the sender's copy: the socket gets references to the pages, through a pipe. The
// peer reads what the pages hold when it gets to them, even after this side has closed.
#pragma once

#include <optional>

#include "wire/socket.hpp"

namespace datadist {

class Splicer {
 public:
  // Empty if the host grants no large pipe.
  static std::optional<Splicer> make();

  // Like Socket::send(), but each call must go on where the last one stopped. Empty if the kernel
  // refuses: a plain send can then take over at the same place. The calling thread must have
  // SIGPIPE blocked.
  std::optional<size_t> send(std::span<const iovec> pieces, const Socket& socket);

 private:
  Splicer(Fd outlet, Fd inlet) : outlet_(std::move(outlet)), inlet_(std::move(inlet)) {}

  Fd outlet_;
  Fd inlet_;
  size_t in_pipe_ = 0;
};

}  // namespace datadist
