#include "memory/layout.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace datadist {
namespace {

template <class... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) throw Error(Status::kParamInvalid, message...);
}

// Planes may interleave, so compare a plane's first block with the two nearest of the other's.
bool planes_overlap(const Layout& layout, uint64_t distance) {
  const uint64_t nearest = distance / layout.block_stride;
  const uint64_t past = distance % layout.block_stride;
  return (nearest < layout.num_blocks && past < layout.block_bytes) ||
         (nearest + 1 < layout.num_blocks && layout.block_stride - past < layout.block_bytes);
}

}  // namespace

void Layout::check(uint64_t memory_bytes) const {
  require(num_blocks > 0 && num_blocks <= UINT32_MAX, "num_blocks must be between 1 and ",
          UINT32_MAX, ", not ", num_blocks);
  require(block_bytes > 0, "block_bytes must be above 0");
  require(block_stride >= block_bytes, "block_stride ", block_stride, " is less than block_bytes ",
          block_bytes);
  require(!plane_offsets.empty() && plane_offsets.size() <= kMaxPlanes, "a layout needs 1 to ",
          kMaxPlanes, " plane offsets, not ", plane_offsets.size());

  auto sorted = plane_offsets;
  std::ranges::sort(sorted);
  uint64_t end = 0;
  const bool overflows = __builtin_mul_overflow(num_blocks - 1, block_stride, &end) ||
                         __builtin_add_overflow(end, block_bytes, &end) ||
                         __builtin_add_overflow(end, sorted.back(), &end);
  require(!overflows, "the layout needs more than 2^64 bytes");
  require(end <= memory_bytes, "the layout needs ", end, " bytes but the memory has ",
          memory_bytes);
  for (size_t i = 0; i < sorted.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      require(!planes_overlap(*this, sorted[i] - sorted[j]), "the planes at offsets ", sorted[j],
              " and ", sorted[i], " overlap");
    }
  }
}

BlockList Layout::checked_blocks(std::span<const int64_t> ids) const {
  require(!ids.empty() && ids.size() <= kMaxBlocksPerList, "a block list needs 1 to ",
          kMaxBlocksPerList, " blocks, not ", ids.size());
  BlockList blocks;
  blocks.reserve(ids.size());
  std::vector<bool> seen(num_blocks);
  for (const int64_t id : ids) {
    require(id >= 0 && static_cast<uint64_t>(id) < num_blocks, "block ", id,
            " is outside the region's ", num_blocks, " blocks");
    const auto block = static_cast<uint32_t>(id);
    require(!seen[block], "block ", id, " is listed twice");
    seen[block] = true;
    blocks.push_back(block);
  }
  return blocks;
}

RunCursor::RunCursor(const Selection& selection)
    : layout_(selection.layout),
      blocks_(selection.blocks),
      left_(selection.end - selection.begin),
      plane_(selection.begin / layout_.block_bytes / blocks_.size()),
      index_(selection.begin / layout_.block_bytes % blocks_.size()),
      within_block_(selection.begin % layout_.block_bytes) {}

Run RunCursor::next(uint64_t max_bytes) {
  Run run{offset(), 0};
  do {
    const uint64_t taken =
        std::min({layout_.block_bytes - within_block_, left_, max_bytes - run.bytes});
    run.bytes += taken;
    left_ -= taken;
    within_block_ += taken;
    if (within_block_ == layout_.block_bytes) {
      within_block_ = 0;
      if (++index_ == blocks_.size()) {
        index_ = 0;
        ++plane_;
      }
    }
  } while (left_ > 0 && run.bytes < max_bytes && offset() == run.offset + run.bytes);
  return run;
}

uint64_t RunCursor::offset() const {
  return layout_.plane_offsets[plane_] + blocks_[index_] * layout_.block_stride + within_block_;
}

}  // namespace datadist
