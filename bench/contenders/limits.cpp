// The limits that datadist is measured against: system calls and copies straight between the pools,
// with a thread at each end of each connection, and no leases, checks or deadlines.
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstring>
#include <span>
#include <thread>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace {

struct Request {
  size_t count;
  size_t block_bytes;
};

// Spins if the descriptor does not block.
template <class VectorIo>
bool move_all(VectorIo io, int fd, std::vector<iovec> pieces) {
  for (std::span rest(pieces); !rest.empty();) {
    const ssize_t result =
        io(fd, rest.data(), static_cast<int>(std::min<size_t>(rest.size(), IOV_MAX)));
    if (result < 0 && errno == EAGAIN) continue;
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

template <class Share>
void in_threads(size_t threads, size_t count, Share share) {
  std::vector<std::jthread> others;
  const auto run = [&](size_t i) { share(i, count * i / threads, count * (i + 1) / threads); };
  for (size_t i = 1; i < threads; ++i) others.emplace_back(run, i);
  run(0);
}

// Blocks start at a page and are whole pages long. It asks for its source a page ahead.
void stream(char* to, const char* from, size_t bytes, const char* next) {
  for (size_t at = 0; at < bytes; at += 64) {
    __builtin_prefetch(at + 4096 < bytes ? from + at + 4096 : next + (at + 4096 - bytes), 0, 2);
#if defined(__AVX512F__)
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to + at), _mm512_load_si512(from + at));
#elif defined(__x86_64__)
    for (size_t part = at; part < at + 64; part += 16) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + part),
                       _mm_load_si128(reinterpret_cast<const __m128i*>(from + part)));
    }
#else
    std::memcpy(to + at, from + at, 64);
#endif
  }
}

}  // namespace

// Answers requests on one connection until it closes.
extern "C" void raw_serve(int fd, char* pool, bool spliced) {
  int pipe_ends[2];
  if (pipe(pipe_ends) < 0 || fcntl(pipe_ends[1], F_SETPIPE_SZ, 1 << 20) < 0) return;
  const auto send = [&](int socket, const iovec* pieces, int count) -> ssize_t {
    if (!spliced) return writev(socket, pieces, count);
    const ssize_t taken = vmsplice(pipe_ends[1], pieces, count, 0);
    for (ssize_t left = taken, sent; left > 0; left -= sent) {
      if ((sent = splice(pipe_ends[0], nullptr, socket, nullptr, left, 0)) <= 0) return sent;
    }
    return taken;
  };
  Request request;
  while (move_all(readv, fd, {{&request, sizeof request}})) {
    std::vector<int64_t> blocks(request.count);
    if (!move_all(readv, fd, {{blocks.data(), blocks.size() * sizeof(int64_t)}})) return;
    if (!move_all(send, fd, pieces_of(pool, blocks, request.block_bytes))) return;
  }
}

extern "C" bool raw_pull(const int* fds, size_t connections, char* pool, int64_t* blocks,
                         int64_t* slots, size_t count, size_t block_bytes) {
  std::atomic<bool> succeeded = true;
  in_threads(connections, count, [&](size_t i, size_t first, size_t end) {
    Request request{end - first, block_bytes};
    const iovec list{blocks + first, request.count * sizeof(int64_t)};
    if (!move_all(writev, fds[i], {{&request, sizeof request}, list}) ||
        !move_all(readv, fds[i], pieces_of(pool, {slots + first, request.count}, block_bytes))) {
      succeeded = false;
    }
  });
  return succeeded;
}

extern "C" void raw_copy(size_t threads, char* to, const char* from, int64_t* blocks,
                         int64_t* slots, size_t count, size_t block_bytes) {
  in_threads(threads, count, [&](size_t, size_t first, size_t end) {
    for (size_t i = first; i < end; ++i) {
      stream(to + slots[i] * block_bytes, from + blocks[i] * block_bytes, block_bytes,
             from + blocks[std::min(i + 1, end - 1)] * block_bytes);
    }
    std::atomic_thread_fence(std::memory_order_seq_cst);
  });
}
