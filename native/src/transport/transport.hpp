// The interface of a transport. A transport only moves bytes. Authentication, leases, range checks
// and the confirmation after the last byte belong to the core and are the same for all.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "base/lifetime.hpp"
#include "memory/region.hpp"
#include "wire/messages.hpp"
#include "wire/socket.hpp"

namespace datadist {

// What the handshake of a link established, as one side sees it.
struct Session {
  uint64_t id;
  Digest key;
  std::string self;
  std::string peer;
  uint64_t peer_incarnation;
  Address peer_address{};  // Known on the calling side only.
};

// Blocks that their owner has offered.
struct Offer {
  std::shared_ptr<Region> region;
  BlockList blocks;
  std::atomic<bool> withdrawn{false};
};

// Leave to read a checked range of an offer. The memory stays mapped as long as this lives.
struct Grant {
  std::shared_ptr<const Offer> offer;
  Lifetime::Use region_use;
  std::unique_ptr<Window> window;

  // Call between steps: the blocks of a withdrawn offer may already hold something else.
  void check() const {
    if (offer->withdrawn) throw Broken("the lease ended during the pull");
  }
};

// The owner's end of a link.
class Source {
 public:
  virtual ~Source() = default;
  virtual const Session& session() const = 0;
  virtual Lifetime& lifetime() = 0;
  // Throws a refusal. `interrupt` must make the holder drop the grant promptly.
  virtual Grant grant(const wire::Read& request, Lifetime::Interrupt interrupt) = 0;
};

// Where a pull puts its bytes.
struct Destination {
  const Region& region;
  std::span<const uint32_t> blocks;

  std::unique_ptr<Window> open(const wire::Read& request) const {
    return region.memory().write({region.layout(), blocks, request.begin, request.end});
  }
};

// The reader's end of a link.
class Channel {
 public:
  virtual ~Channel() = default;
  // Thread-safe. Whether it returns or throws, nothing writes to the destination afterwards.
  virtual void read(const wire::Read& request, const Destination& destination,
                    const Call& call) = 0;
};

class Transport {
 public:
  virtual ~Transport() = default;

  // Reported as a link's path, and used to route a connection to serve().
  virtual std::string_view name() const = 0;
  virtual bool reaches(const Session& session) const = 0;
  virtual std::shared_ptr<Channel> open(const Session& session, const Call& call) = 0;

  // Takes over an authenticated connection that this transport dialled on the reader's node.
  virtual void serve(Socket /*socket*/, uint32_t /*lane*/, std::shared_ptr<Source> /*source*/) {}
  // Ends the transport's threads, after every link has ended.
  virtual void stop() {}
};

// How many stripes of at least `min_bytes` to cut a request into.
inline size_t stripe_count(const wire::Read& request, uint64_t min_bytes, size_t max_stripes) {
  return std::clamp<size_t>((request.end - request.begin) / min_bytes, 1, max_stripes);
}

inline wire::Read stripe_of(wire::Read request, size_t index, size_t count) {
  constexpr uint64_t kPageBytes = 4096;
  const uint64_t share = (request.end - request.begin) / count / kPageBytes * kPageBytes;
  request.begin += index * share;
  if (index + 1 < count) request.end = request.begin + share;
  return request;
}

}  // namespace datadist
