#include "transport/splicer.hpp"

#include <fcntl.h>

namespace datadist {
namespace {

constexpr int kPipeBytes = 1 << 20;  // The most that Linux grants an unprivileged process.

}  // namespace

std::optional<Splicer> Splicer::make() {
  int ends[2];
  if (::pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0) return std::nullopt;
  Splicer splicer{Fd(ends[0]), Fd(ends[1])};
  if (::fcntl(ends[1], F_SETPIPE_SZ, kPipeBytes) < 0) return std::nullopt;
  return splicer;
}

std::optional<size_t> Splicer::send(std::span<const iovec> pieces, const Socket& socket) {
  if (in_pipe_ == 0) {
    const ssize_t taken = ::vmsplice(inlet_.get(), pieces.data(), pieces.size(), SPLICE_F_NONBLOCK);
    if (taken <= 0) return std::nullopt;
    in_pipe_ = static_cast<size_t>(taken);
  }
  const ssize_t sent =
      ::splice(outlet_.get(), nullptr, socket.fd(), nullptr, in_pipe_, SPLICE_F_NONBLOCK);
  if (sent < 0) return errno == EAGAIN ? std::optional<size_t>(0) : std::nullopt;
  in_pipe_ -= static_cast<size_t>(sent);
  return static_cast<size_t>(sent);
}

}  // namespace datadist
