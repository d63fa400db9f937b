// Preloaded, it makes pread and pwrite interrupt every other call and move at most 1000 bytes.
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

namespace {

std::atomic<int> calls;

ssize_t flaky(long number, int fd, const void* buffer, size_t bytes, off_t position) {
  if (calls++ % 2 == 0) return errno = EINTR, -1;
  return syscall(number, fd, buffer, std::min<size_t>(bytes, 1000), position);
}

}  // namespace

extern "C" int flaky_calls() { return calls; }

extern "C" ssize_t pread(int fd, void* buffer, size_t bytes, off_t position) {
  return flaky(SYS_pread64, fd, buffer, bytes, position);
}

extern "C" ssize_t pwrite(int fd, const void* buffer, size_t bytes, off_t position) {
  return flaky(SYS_pwrite64, fd, buffer, bytes, position);
}
