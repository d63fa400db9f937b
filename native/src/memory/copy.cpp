#include "memory/copy.hpp"

#include "memory/byte_copier.hpp"

namespace datadist {
namespace {

// Copies until either list runs out, and returns the number of bytes.
size_t copy_pieces(std::span<const iovec> from, std::span<const iovec> to,
                   const ByteCopier& copier) {
  size_t total = 0;
  size_t read = 0;
  size_t written = 0;
  while (!from.empty() && !to.empty()) {
    const size_t bytes = std::min(from[0].iov_len - read, to[0].iov_len - written);
    const bool more = read + bytes == from[0].iov_len && from.size() > 1;
    copier.copy(static_cast<std::byte*>(to[0].iov_base) + written,
                static_cast<const std::byte*>(from[0].iov_base) + read, bytes,
                more ? static_cast<const std::byte*>(from[1].iov_base) : nullptr);
    total += bytes;
    read += bytes;
    written += bytes;
    if (read == from[0].iov_len) {
      from = from.subspan(1);
      read = 0;
    }
    if (written == to[0].iov_len) {
      to = to.subspan(1);
      written = 0;
    }
  }
  return total;
}

}  // namespace

void copy_window(Window& from, Window& to, uint64_t bytes, const std::function<void()>& check) {
  for (auto targets = to.pieces(); !targets.empty(); targets = to.pieces()) {
    check();
    const size_t copied = copy_pieces(from.pieces(), targets, ByteCopier(bytes));
    from.advance(copied);
    to.advance(copied);
  }
}

}  // namespace datadist
