// The limit that datadist is measured against: blocking writev and readv straight between the
// pools, with a thread at each end of each connection, and no leases, checks or deadlines.
#include <sys/uio.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdint>
#include <span>
#include <thread>
#include <vector>

namespace {

using VectorIo = ssize_t (*)(int, const iovec*, int);

struct Request {
  size_t count;
  size_t block_bytes;
};

bool move_all(VectorIo io, int fd, std::vector<iovec> pieces) {
  for (std::span rest(pieces); !rest.empty();) {
    const int batch = static_cast<int>(std::min<size_t>(rest.size(), IOV_MAX));
    const ssize_t result = io(fd, rest.data(), batch);
    if (result <= 0) return false;
    auto moved = static_cast<size_t>(result);
    for (; !rest.empty() && moved >= rest[0].iov_len; rest = rest.subspan(1)) {
      moved -= rest[0].iov_len;
    }
    if (moved > 0) {
      rest[0] = {static_cast<char*>(rest[0].iov_base) + moved, rest[0].iov_len - moved};
    }
  }
  return true;
}

std::vector<iovec> pieces_of(char* pool, std::span<int64_t> blocks, size_t block_bytes) {
  std::vector<iovec> pieces;
  pieces.reserve(blocks.size());
  for (const int64_t block : blocks) pieces.push_back({pool + block * block_bytes, block_bytes});
  return pieces;
}

}  // namespace

// Answers requests on one connection until it closes.
extern "C" void raw_serve(int fd, char* pool) {
  Request request;
  while (move_all(readv, fd, {{&request, sizeof request}})) {
    std::vector<int64_t> blocks(request.count);
    if (!move_all(readv, fd, {{blocks.data(), blocks.size() * sizeof(int64_t)}})) return;
    if (!move_all(writev, fd, pieces_of(pool, blocks, request.block_bytes))) return;
  }
}

extern "C" bool raw_pull(const int* fds, size_t connections, char* pool, int64_t* blocks,
                         int64_t* slots, size_t count, size_t block_bytes) {
  std::atomic<bool> succeeded = true;
  const auto pull_share = [&](size_t i) {
    const size_t first = count * i / connections;
    Request request{count * (i + 1) / connections - first, block_bytes};
    const iovec list{blocks + first, request.count * sizeof(int64_t)};
    if (!move_all(writev, fds[i], {{&request, sizeof request}, list}) ||
        !move_all(readv, fds[i], pieces_of(pool, {slots + first, request.count}, block_bytes))) {
      succeeded = false;
    }
  };
  std::vector<std::thread> threads;
  for (size_t i = 1; i < connections; ++i) threads.emplace_back(pull_share, i);
  pull_share(0);
  for (auto& thread : threads) thread.join();
  return succeeded;
}
