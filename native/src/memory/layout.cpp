#include "memory/layout.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace datadist {
namespace {

// Planes may interleave, so compare a plane's first block with the two nearest of the other's.
bool planes_overlap(const Layout& layout, uint64_t distance) {
  const uint64_t nearest = distance / layout.block_stride;
  const uint64_t past = distance % layout.block_stride;
  return (nearest < layout.num_blocks && past < layout.block_bytes) ||
         (nearest + 1 < layout.num_blocks && layout.block_stride - past < layout.block_bytes);
}

void check_distinct(const Indices& indices, uint64_t count, const char* noun) {
  // A bitmap is the faster way, unless clearing it costs more than sorting the list.
  if (count / 1024 > indices.size()) {
    Indices sorted = indices;
    std::ranges::sort(sorted);
    const auto twin = std::ranges::adjacent_find(sorted);
    if (twin != sorted.end()) throw invalid(noun, " ", *twin, " is listed twice");
    return;
  }
  std::vector<bool> seen(count);
  for (const uint32_t index : indices) {
    require(!seen[index], noun, " ", index, " is listed twice");
    seen[index] = true;
  }
}

void check_indices(const Indices& indices, uint64_t count, const char* noun, Repeats repeats) {
  for (const uint32_t index : indices) {
    require(index < count, noun, " ", index, " is outside the region's ", count, " ", noun, "s");
  }
  if (repeats == Repeats::kRefused && indices.size() > 1) check_distinct(indices, count, noun);
}

}  // namespace

void Layout::check(uint64_t memory_bytes) const {
  require(num_blocks > 0 && num_blocks <= UINT32_MAX, "num_blocks must be between 1 and ",
          UINT32_MAX, ", not ", num_blocks);
  require(block_bytes > 0, "block_bytes must be above 0");
  require(block_stride >= block_bytes, "block_stride ", block_stride, " is less than block_bytes ",
          block_bytes);
  require(!plane_offsets.empty() && plane_offsets.size() <= kMaxPlanes, "a layout needs 1 to ",
          kMaxPlanes, " planes, not ", plane_offsets.size());

  uint64_t end = 0;
  const bool overflows = __builtin_mul_overflow(num_blocks - 1, block_stride, &end) ||
                         __builtin_add_overflow(end, block_bytes, &end) ||
                         __builtin_add_overflow(end, std::ranges::max(plane_offsets), &end);
  require(!overflows, "the layout needs more than 2^64 bytes");
  require(end <= memory_bytes, "the layout needs ", end, " bytes but the memory has ",
          memory_bytes);
}

void Layout::check_disjoint() const {
  auto sorted = plane_offsets;
  std::ranges::sort(sorted);
  for (size_t i = 0; i < sorted.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      require(!planes_overlap(*this, sorted[i] - sorted[j]), "the planes at offsets ", sorted[j],
              " and ", sorted[i], " overlap");
    }
  }
}

bool Layout::spans(Run run) const {
  return run.bytes <= plane_extent() && std::ranges::any_of(plane_offsets, [&](uint64_t plane) {
           return run.offset >= plane && run.offset - plane <= plane_extent() - run.bytes;
         });
}

Selection Layout::checked(Selection selection, Repeats repeats) const {
  const size_t blocks = selection.blocks.size();
  require(blocks > 0 && blocks <= kMaxBlocksPerList, "a block list needs 1 to ", kMaxBlocksPerList,
          " blocks, not ", blocks);
  require(selection.planes.size() <= kMaxPlanes, "a plane list holds at most ", kMaxPlanes,
          " planes, not ", selection.planes.size());
  check_indices(selection.blocks, num_blocks, "block", repeats);
  check_indices(selection.planes, plane_offsets.size(), "plane", repeats);

  uint64_t all = 0;
  require(!__builtin_mul_overflow(block_bytes, blocks * planes_in(selection), &all),
          "the blocks add up to more than 2^64 bytes");
  const uint64_t listed = blocks * block_bytes;
  require(selection.skip < listed, "offset ", selection.skip, " is outside the ", listed,
          " bytes of the listed blocks");
  if (selection.plane_bytes == 0) selection.plane_bytes = listed - selection.skip;
  require(selection.plane_bytes <= listed - selection.skip, selection.plane_bytes,
          " bytes at offset ", selection.skip, " do not fit the ", listed,
          " bytes of the listed blocks");
  return selection;
}

RunCursor::RunCursor(const Slice& slice)
    : layout_(slice.layout), selection_(slice.selection), left_(slice.end - slice.begin) {
  enter_plane(slice.begin / selection_.plane_bytes, slice.begin % selection_.plane_bytes);
}

Run RunCursor::next(uint64_t max_bytes) {
  Run run{offset(), 0};
  do {
    const uint64_t taken = std::min(
        {layout_.block_bytes - within_block_, left_in_plane_, left_, max_bytes - run.bytes});
    run.bytes += taken;
    left_ -= taken;
    left_in_plane_ -= taken;
    within_block_ += taken;
    if (left_ == 0) break;
    if (left_in_plane_ == 0) {
      enter_plane(plane_ + 1, 0);
    } else if (within_block_ == layout_.block_bytes) {
      within_block_ = 0;
      ++index_;
    }
  } while (run.bytes < max_bytes && offset() == run.offset + run.bytes);
  return run;
}

void RunCursor::enter_plane(size_t plane, uint64_t done) {
  plane_ = plane;
  plane_offset_ =
      layout_.plane_offsets[selection_.planes.empty() ? plane : selection_.planes[plane]];
  left_in_plane_ = selection_.plane_bytes - done;
  index_ = (selection_.skip + done) / layout_.block_bytes;
  within_block_ = (selection_.skip + done) % layout_.block_bytes;
}

uint64_t RunCursor::offset() const {
  return plane_offset_ + selection_.blocks[index_] * layout_.block_stride + within_block_;
}

}  // namespace datadist
