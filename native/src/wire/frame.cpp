#include "wire/frame.hpp"

#include <poll.h>

namespace datadist::wire {

std::optional<Frame> FrameReader::poll(const Socket& socket) {
  if (body_.empty()) {
    if (!fill(socket, &length_, sizeof length_)) return std::nullopt;
    if (length_ == 0 || length_ > max_bytes_) {
      throw protocol_error(concat("a frame claims ", length_, " bytes"));
    }
    body_.resize(length_);
  }
  if (!fill(socket, body_.data(), body_.size())) return std::nullopt;
  return Frame(std::exchange(body_, {}));
}

bool FrameReader::fill(const Socket& socket, void* buffer, size_t size) {
  const iovec rest{static_cast<char*>(buffer) + filled_, size - filled_};
  filled_ += socket.receive({&rest, 1});
  if (filled_ < size) return false;
  filled_ = 0;
  return true;
}

Frame receive_frame(const Socket& socket, const Call& call) {
  FrameReader reader;
  for (;;) {
    call.await(socket.fd(), POLLIN);
    if (auto frame = reader.poll(socket)) return std::move(*frame);
  }
}

}  // namespace datadist::wire
