// The reader's side of the TCP transport.
#include <poll.h>

#include "transport/tcp.hpp"
#include "wire/handshake.hpp"

namespace datadist {
namespace {

// Below this, waking a helper costs more than it saves.
constexpr uint64_t kMinStripeBytes = 256 << 10;

class TcpChannel final : public Channel {
 public:
  // One more lane is kept for small pulls, so that they never wait for a large one. It is dialled
  // when first needed.
  TcpChannel(Session session, HelperPool& helpers, size_t connections, const Call& call)
      : session_(std::move(session)),
        helpers_(helpers),
        bulk_lanes_(connections),
        sockets_(connections + 1),
        busy_(connections + 1) {
    for (size_t lane = 0; lane < bulk_lanes_; ++lane) sockets_[lane] = dial(lane, call);
  }

  void read(const wire::Read& request, const Destination& destination, const Call& call) override {
    const Booking booking(*this, request, call);
    const size_t count = booking.lanes.size();
    helpers_.run(count, [&](size_t i) {
      read_stripe(booking.lanes[i], stripe_of(request, i, count), destination, call);
    });
  }

 private:
  // The sole use of at least one lane, and of as many free ones as the request can fill.
  struct Booking {
    Booking(TcpChannel& owner, const wire::Read& request, const Call& call) : channel(owner) {
      const bool small = request.end - request.begin <= kMinStripeBytes;
      const size_t usable = channel.bulk_lanes_ + (small ? 1 : 0);
      const size_t wanted = stripe_count(request, kMinStripeBytes, channel.bulk_lanes_);
      std::unique_lock lock(channel.mutex_);
      call.await(channel.lane_freed_, lock, [&] {
        for (size_t lane = 0; lane < usable && lanes.size() < wanted; ++lane) {
          if (!channel.busy_[lane]) lanes.push_back(lane);
        }
        return !lanes.empty();
      });
      for (const size_t lane : lanes) channel.busy_[lane] = true;
    }

    ~Booking() {
      std::lock_guard lock(channel.mutex_);
      for (const size_t lane : lanes) channel.busy_[lane] = false;
      channel.lane_freed_.notify_all();
    }

    TcpChannel& channel;
    std::vector<size_t> lanes;
  };

  Socket dial(size_t lane, const Call& call) const {
    const wire::Hello hello{.target = session_.peer,
                            .caller = session_.self,
                            .session = session_.id,
                            .transport = std::string(TcpTransport::kName),
                            .lane = static_cast<uint32_t>(lane)};
    return wire::dial_and_authenticate(session_.peer_address, bytes_of(session_.key), hello, call)
        .socket;
  }

  void read_stripe(size_t lane, const wire::Read& stripe, const Destination& destination,
                   const Call& call) {
    call.check();
    // Taken out of its slot, so that a failure closes it and the bytes in flight with it.
    Socket socket = std::move(sockets_[lane]);
    if (!socket || !socket.is_quiet()) socket = dial(lane, call);
    socket.send_all(wire::encode(stripe), call);
    const auto answer = wire::receive_frame(socket, call).as<wire::Answer>();
    if (answer.status == Status::kSuccess) receive(socket, *destination.open(stripe), call);
    sockets_[lane] = std::move(socket);
    answer.throw_if_refused();
  }

  static void receive(const Socket& socket, Window& window, const Call& call) {
    for (auto pieces = window.pieces(); !pieces.empty(); pieces = window.pieces()) {
      call.check();
      const size_t received = socket.receive(pieces);
      if (received == 0) call.await(socket.fd(), POLLIN);
      window.advance(received);
    }
  }

  const Session session_;
  HelperPool& helpers_;
  const size_t bulk_lanes_;
  std::vector<Socket> sockets_;  // Each belongs to whoever has booked its lane.
  std::mutex mutex_;
  std::condition_variable_any lane_freed_;
  std::vector<bool> busy_;
};

}  // namespace

std::shared_ptr<Channel> TcpTransport::open(const Session& session, const Call& call) {
  return std::make_shared<TcpChannel>(session, helpers_, connections_, call);
}

}  // namespace datadist
