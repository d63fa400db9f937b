#include "transport/local.hpp"

#include <cstring>

namespace datadist {
namespace {

// Below this, waking a helper costs more than it saves.
constexpr uint64_t kMinCopyPerThread = 1 << 20;

// Copies until either list runs out, and returns the number of bytes.
size_t copy_pieces(std::span<const iovec> from, std::span<const iovec> to) {
  size_t total = 0;
  size_t read = 0;
  size_t written = 0;
  while (!from.empty() && !to.empty()) {
    const size_t bytes = std::min(from[0].iov_len - read, to[0].iov_len - written);
    // An endpoint linked to itself may pull a block onto itself, which rules out memcpy.
    std::memmove(static_cast<std::byte*>(to[0].iov_base) + written,
                 static_cast<const std::byte*>(from[0].iov_base) + read, bytes);
    total += bytes;
    read += bytes;
    written += bytes;
    if (read == from[0].iov_len) {
      from = from.subspan(1);
      read = 0;
    }
    if (written == to[0].iov_len) {
      to = to.subspan(1);
      written = 0;
    }
  }
  return total;
}

class LocalChannel final : public Channel {
 public:
  LocalChannel(std::shared_ptr<Source> source, HelperPool& helpers, size_t max_threads)
      : source_(std::move(source)), helpers_(helpers), max_threads_(max_threads) {}

  void read(const wire::Read& request, const Destination& destination, const Call& call) override {
    const size_t count = stripe_count(request, kMinCopyPerThread, max_threads_);
    helpers_.run(count, [&](size_t i) { copy(stripe_of(request, i, count), destination, call); });
  }

 private:
  void copy(const wire::Read& stripe, const Destination& destination, const Call& call) const {
    // A copy never waits, so the check in each round is all the interruption it needs.
    const Grant grant = source_->grant(stripe, [](const Error&) {});
    const auto target = destination.open(stripe);
    for (auto to = target->pieces(); !to.empty(); to = target->pieces()) {
      call.check();
      grant.check();
      const size_t copied = copy_pieces(grant.window->pieces(), to);
      grant.window->advance(copied);
      target->advance(copied);
    }
  }

  const std::shared_ptr<Source> source_;
  HelperPool& helpers_;
  const size_t max_threads_;
};

class LocalTransport final : public Transport {
 public:
  LocalTransport(FindSource find_source, HelperPool& helpers, size_t max_threads)
      : find_source_(std::move(find_source)), helpers_(helpers), max_threads_(max_threads) {}

  std::string_view name() const override { return "local"; }
  bool reaches(const Session& session) const override { return find_source_(session) != nullptr; }

  std::shared_ptr<Channel> open(const Session& session, const Call&) override {
    auto source = find_source_(session);
    if (!source) throw Broken("the peer closed the link");
    return std::make_shared<LocalChannel>(std::move(source), helpers_, max_threads_);
  }

 private:
  const FindSource find_source_;
  HelperPool& helpers_;
  const size_t max_threads_;
};

}  // namespace

std::unique_ptr<Transport> make_local_transport(FindSource find_source, HelperPool& helpers,
                                                size_t max_threads_per_pull) {
  return std::make_unique<LocalTransport>(std::move(find_source), helpers, max_threads_per_pull);
}

}  // namespace datadist
