// Every message of the wire protocol, and its limits. docs/datadist.md has the sequence.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>

#include "base/crypto.hpp"
#include "base/error.hpp"

namespace datadist {

using Fingerprint = std::map<std::string, std::string>;

namespace wire {

inline constexpr uint32_t kMagic = 0x44444450;  // "PDDD"
// Raise it with any change below. Preamble and Answer never change, so a refusal can be read.
inline constexpr uint32_t kVersion = 1;

inline constexpr size_t kMaxFrameBytes = 64 << 10;
inline constexpr size_t kMaxNameBytes = 512;
inline constexpr size_t kMaxTagBytes = 256;
inline constexpr size_t kMaxFingerprintBytes = 32 << 10;
inline constexpr size_t kMaxMessageBytes = 4 << 10;

enum class Type : uint8_t {
  kHello = 1,
  kAnswer = 2,
  kChallenge = 3,
  kProof = 4,
  kOpen = 5,
  kHeartbeat = 6,
  kRenew = 7,
  kRelease = 8,
  kFinish = 9,
  kGoodbye = 10,
  kRead = 11,
};

// How every version's Hello begins.
struct Preamble {
  uint32_t magic = kMagic;
  uint32_t version = kVersion;
  auto fields() { return std::tie(magic, version); }
};

// Opens a link, or with `session` set, a further connection of that link for `transport`.
struct Hello {
  static constexpr Type kType = Type::kHello;
  Preamble preamble{};
  std::string target{};
  std::string caller{};
  uint64_t incarnation = 0;
  uint32_t patience_ms = 0;  // After this much silence, the sender takes a link for dead.
  uint64_t session = 0;
  std::string transport{};
  uint32_t lane = 0;
  Digest nonce{};
  auto fields() {
    return std::tie(preamble, target, caller, incarnation, patience_ms, session, transport, lane,
                    nonce);
  }
};

// The outcome of a request. `call` is 0 where requests and answers alternate.
struct Answer {
  static constexpr Type kType = Type::kAnswer;
  uint64_t call = 0;
  Status status = Status::kSuccess;
  std::string message{};
  auto fields() { return std::tie(call, status, message); }

  static Answer refusal(const Error& error, uint64_t call = 0) {
    return {call, error.status(), std::string(error.what()).substr(0, kMaxMessageBytes)};
  }
  void throw_if_refused() const {
    if (status != Status::kSuccess) throw Error(status, message);
  }
};

struct Challenge {
  static constexpr Type kType = Type::kChallenge;
  uint64_t incarnation = 0;
  uint32_t patience_ms = 0;
  uint64_t session = 0;
  Digest nonce{};
  auto fields() { return std::tie(incarnation, patience_ms, session, nonce); }
};

struct Proof {
  static constexpr Type kType = Type::kProof;
  Digest mac{};
  auto fields() { return std::tie(mac); }
};

// Asks the authenticated peer to bring the link up.
struct Open {
  static constexpr Type kType = Type::kOpen;
  uint64_t call = 0;
  Fingerprint fingerprint{};
  std::string path{};
  auto fields() { return std::tie(call, fingerprint, path); }
};

struct Heartbeat {
  static constexpr Type kType = Type::kHeartbeat;
  auto fields() { return std::tie(); }
};

struct Renew {
  static constexpr Type kType = Type::kRenew;
  uint64_t lease = 0;
  auto fields() { return std::tie(lease); }
};

struct Release {
  static constexpr Type kType = Type::kRelease;
  uint64_t lease = 0;
  auto fields() { return std::tie(lease); }
};

// Ends a pull and its lease. A successful answer means that the lease held until now.
struct Finish {
  static constexpr Type kType = Type::kFinish;
  uint64_t call = 0;
  uint64_t lease = 0;
  Status outcome = Status::kSuccess;
  auto fields() { return std::tie(call, lease, outcome); }
};

struct Goodbye {
  static constexpr Type kType = Type::kGoodbye;
  Status status = Status::kSuccess;
  std::string message{};
  auto fields() { return std::tie(status, message); }
};

// Asks for bytes [begin, end) of a lease's blocks, laid end to end, plane after plane. It holds no
// address and no block id: the owner knows which blocks it leased. The shape is the reader's, for
// the owner to compare with its own.
struct Read {
  static constexpr Type kType = Type::kRead;
  uint64_t lease = 0;
  std::string tag{};
  uint64_t blocks = 0;
  uint64_t block_bytes = 0;
  uint64_t planes = 0;
  uint64_t begin = 0;
  uint64_t end = 0;
  auto fields() { return std::tie(lease, tag, blocks, block_bytes, planes, begin, end); }
};

// Names reach logs and metric labels, so those from a peer get this check too.
void check_name(const std::string& name, const char* what);
void check_tag(const std::string& tag);
void check_fingerprint(const Fingerprint& fingerprint);

}  // namespace wire
}  // namespace datadist
