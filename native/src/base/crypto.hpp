#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace datadist {

using Digest = std::array<char, 32>;

inline std::string_view bytes_of(const Digest& digest) { return {digest.data(), digest.size()}; }

Digest hmac_sha256(std::string_view key, std::string_view message);
bool equal_in_constant_time(const Digest& a, const Digest& b);
Digest random_nonce();

// Unguessable, never 0, and within a signed 64-bit integer, which is all that Kubernetes stores.
uint64_t random_id();

// The same, drawn in batches: one draw costs a twentieth of a small pull. Not thread-safe.
class RandomIds {
 public:
  uint64_t next();

 private:
  std::array<uint64_t, 64> drawn_;
  size_t left_ = 0;
};

}  // namespace datadist
