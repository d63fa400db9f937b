#include "base/crypto.hpp"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include "base/error.hpp"

namespace datadist {
namespace {

template <class T>
T random_value() {
  T value;
  if (RAND_bytes(reinterpret_cast<unsigned char*>(&value), sizeof value) != 1) {
    throw Error(Status::kFailed, "OpenSSL cannot make random numbers");
  }
  return value;
}

}  // namespace

Digest hmac_sha256(std::string_view key, std::string_view message) {
  Digest digest;
  if (!HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
            reinterpret_cast<const unsigned char*>(message.data()), message.size(),
            reinterpret_cast<unsigned char*>(digest.data()), nullptr)) {
    throw Error(Status::kFailed, "OpenSSL cannot compute an HMAC-SHA256");
  }
  return digest;
}

bool equal_in_constant_time(const Digest& a, const Digest& b) {
  return CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

Digest random_nonce() { return random_value<Digest>(); }

uint64_t random_id() {
  uint64_t id = 0;
  while (id == 0) id = random_value<uint64_t>() >> 1;
  return id;
}

uint64_t RandomIds::next() {
  if (left_ == 0) {
    drawn_ = random_value<decltype(drawn_)>();
    left_ = drawn_.size();
  }
  const uint64_t id = drawn_[--left_] >> 1;
  return id != 0 ? id : next();
}

}  // namespace datadist
