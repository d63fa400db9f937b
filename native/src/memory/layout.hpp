// Where blocks lie in a piece of memory.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace datadist {

using BlockList = std::vector<uint32_t>;

inline constexpr size_t kMaxPlanes = 4096;
inline constexpr size_t kMaxBlocksPerList = 1 << 24;

// Block b is `block_bytes` at `offset + b * block_stride`, for each of `plane_offsets`.
struct Layout {
  uint64_t num_blocks;
  uint64_t block_bytes;
  uint64_t block_stride;
  std::vector<uint64_t> plane_offsets;

  // Throws unless every block lies within `memory_bytes` and no two overlap.
  void check(uint64_t memory_bytes) const;

  // A copy of `ids`, each checked to be a block of this layout and to appear once.
  BlockList checked_blocks(std::span<const int64_t> ids) const;

  uint64_t bytes_in(size_t blocks) const { return blocks * block_bytes * plane_offsets.size(); }
};

// Bytes [begin, end) of `blocks` laid end to end, plane after plane.
struct Selection {
  const Layout& layout;
  std::span<const uint32_t> blocks;
  uint64_t begin;
  uint64_t end;
};

struct Run {
  uint64_t offset;
  uint64_t bytes;
};

// Walks a selection as contiguous runs, adjacent blocks merged, in constant space.
class RunCursor {
 public:
  explicit RunCursor(const Selection& selection);

  bool at_end() const { return left_ == 0; }
  Run next(uint64_t max_bytes);

 private:
  uint64_t offset() const;

  const Layout& layout_;
  std::span<const uint32_t> blocks_;
  uint64_t left_;
  size_t plane_;
  size_t index_;
  uint64_t within_block_;
};

}  // namespace datadist
