// Cuts the bytes of one job into parts for several threads or connections.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace datadist {

// How many stripes of at least `min_bytes` there is room for.
inline size_t stripe_count(uint64_t bytes, uint64_t min_bytes, size_t max_stripes) {
  return std::clamp<size_t>(bytes / min_bytes, 1, max_stripes);
}

inline std::pair<uint64_t, uint64_t> stripe_bounds(uint64_t bytes, size_t index, size_t count) {
  constexpr uint64_t kPageBytes = 4096;
  const uint64_t share = bytes / count / kPageBytes * kPageBytes;
  return {index * share, index + 1 < count ? (index + 1) * share : bytes};
}

}  // namespace datadist
