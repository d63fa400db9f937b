#include "wire/messages.hpp"

#include <algorithm>

namespace datadist::wire {

void check_name(const std::string& name, const char* what) {
  const bool printable = std::ranges::all_of(name, [](char c) { return c >= ' ' && c <= '~'; });
  if (name.empty() || name.size() > kMaxNameBytes || !printable) {
    throw Error(Status::kParamInvalid, what, " must be 1 to ", kMaxNameBytes,
                " printable ASCII characters");
  }
}

void check_tag(const std::string& tag) {
  if (tag.size() > kMaxTagBytes) {
    throw Error(Status::kParamInvalid, "a tag of ", tag.size(), " bytes is over the limit of ",
                kMaxTagBytes);
  }
}

void check_size(const Selection& selection) {
  require(selection.blocks.size() <= kMaxBlocksPerList, "a block list holds at most ",
          kMaxBlocksPerList, " blocks, not ", selection.blocks.size());
  require(selection.planes.size() <= kMaxPlanes, "a plane list holds at most ", kMaxPlanes,
          " planes, not ", selection.planes.size());
}

void check_fingerprint(const Fingerprint& fingerprint) {
  size_t bytes = 0;
  for (const auto& [field, value] : fingerprint) {
    bytes += 2 * sizeof(uint32_t) + field.size() + value.size();
  }
  if (bytes > kMaxFingerprintBytes) {
    throw Error(Status::kParamInvalid, "a fingerprint of ", bytes, " bytes is over the limit of ",
                kMaxFingerprintBytes);
  }
}

}  // namespace datadist::wire
