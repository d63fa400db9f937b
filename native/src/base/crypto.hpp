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

}  // namespace datadist
