// memmove, or for a job too large to stay in the CPU's cache, stores that bypass the cache.
#pragma once

#include <cstddef>
#include <cstdint>

namespace datadist {

class ByteCopier {
 public:
  // `job_bytes` is the size of the whole job that this copier does a part of.
  explicit ByteCopier(uint64_t job_bytes);
  ByteCopier(const ByteCopier&) = delete;
  // Other threads are sure to see the copied bytes only after this.
  ~ByteCopier();

  // The two may overlap. `next` is the source of the following copy, if that is known.
  void copy(std::byte* to, const std::byte* from, size_t bytes, const std::byte* next) const;

 private:
  using CopyLines = void (*)(std::byte* to, const std::byte* from, size_t bytes,
                             const std::byte* next);

  const CopyLines stream_lines_;  // Null where memmove is to do it all.
};

}  // namespace datadist
