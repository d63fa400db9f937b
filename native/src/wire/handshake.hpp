// The mutual challenge that opens every connection: Hello, Challenge, Proof, Proof.
#pragma once

#include <string>
#include <string_view>

#include "wire/frame.hpp"

namespace datadist::wire {

// What both sides derive from the key and the first two messages. Each value covers both nonces,
// so none can be replayed, and has a label of its own, so none can stand in for another.
struct Secrets {
  Digest caller_proof;
  Digest listener_proof;
  Digest session_key;
};

Secrets derive_secrets(std::string_view key, const Hello& hello, const Challenge& challenge);

struct Authenticated {
  Socket socket;
  Challenge challenge;
  Digest session_key;
};

// The calling side. It fills in the Hello's nonce.
Authenticated dial_and_authenticate(const Address& address, std::string_view key, Hello hello,
                                    const Call& call);

// For the listening side: checks the magic and the version before anything else.
Hello parse_hello(const Frame& frame);

}  // namespace datadist::wire
