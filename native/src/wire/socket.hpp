// Non-blocking TCP over IPv4 and IPv6.
#pragma once

#include <sys/socket.h>
#include <sys/uio.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/call.hpp"
#include "base/fd.hpp"

namespace datadist {

class Address {
 public:
  Address() = default;
  // Takes IP literals only: a name lookup is a wait with no deadline.
  Address(const std::string& host, int64_t port);

  int family() const { return storage_.ss_family; }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t size() const { return size_; }
  const std::string& text() const { return text_; }

 private:
  sockaddr_storage storage_{};
  socklen_t size_ = 0;
  std::string text_;
};

class Socket {
 public:
  Socket() = default;
  static Socket listen(const Address& address);
  static Socket dial(const Address& address, const Call& call);

  // Empty when nobody waits. Throws when the process is out of descriptors or memory.
  Socket accept() const;

  // These return 0 where they would block, and throw Broken when the connection has ended.
  size_t send(std::span<const iovec> pieces, int flags = 0) const;
  size_t send(std::string_view bytes, int flags = 0) const;
  size_t receive(std::span<const iovec> pieces) const;

  void send_all(std::string_view bytes, const Call& call) const;
  // For a handshake's short messages, which always fit the buffer of a new connection.
  void send_now(std::string_view bytes) const;

  // Safe from any thread, and wakes whoever waits on the socket.
  void shut_down() const;
  // True if the peer has neither sent anything nor hung up.
  bool is_quiet() const;
  bool has_hung_up() const;
  void tune_for_bulk() const;
  // Closing then drops what is unsent, and tells the peer ahead of what it has not read.
  void reset_on_close() const;
  // The same at once, which a close is not while a forked child holds the socket too.
  void reset() const;

  uint16_t local_port() const;
  int fd() const { return fd_.get(); }
  explicit operator bool() const { return static_cast<bool>(fd_); }

 private:
  explicit Socket(Fd fd);

  Fd fd_;
};

}  // namespace datadist
