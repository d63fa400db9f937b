// The owner's side of the TCP transport.
#include <optional>

#include "transport/tcp.hpp"
#include "wire/frame.hpp"

namespace datadist {
namespace {

// Answers the Reads of one lane. It never blocks and sends one window per turn, so neither a frozen
// reader nor a large pull holds up the other lanes of its loop.
class LaneSender final : public Watcher {
 public:
  LaneSender(EventLoop& loop, Socket socket, std::shared_ptr<Source> source)
      : loop_(loop),
        socket_(std::move(socket)),
        source_(std::move(source)),
        link_use_(source_->lifetime().enter(hang_up())) {}

  void on_ready() override {
    try {
      if (!grant_) take_request();
      if (grant_) send_some();
      wait_for(grant_ ? Interest::kWrite : Interest::kRead);
    } catch (const std::exception&) {
      // Raw bytes leave no room for an error. The reader asks for the cause over the link.
      loop_.forget(socket_.fd());
    }
  }

 private:
  Lifetime::Interrupt hang_up() {
    return [this](const Error&) { socket_.shut_down(); };
  }

  void take_request() {
    const auto frame = reader_.poll(socket_);
    if (!frame) return;
    const auto request = frame->as<wire::Read>();
    try {
      grant_.emplace(source_->grant(request, hang_up()));
    } catch (const Error& refusal) {
      return socket_.send_now(wire::encode(wire::Answer::refusal(refusal)));
    }
    socket_.send_now(wire::encode(wire::Answer{}), MSG_MORE);
  }

  void send_some() {
    grant_->check();
    Window& window = *grant_->window;
    window.advance(socket_.send(window.pieces()));
    if (window.pieces().empty()) grant_.reset();
  }

  void wait_for(Interest interest) {
    if (std::exchange(interest_, interest) != interest) loop_.set_interest(socket_.fd(), interest);
  }

  EventLoop& loop_;
  const Socket socket_;
  const std::shared_ptr<Source> source_;
  const Lifetime::Use link_use_;
  wire::FrameReader reader_;
  std::optional<Grant> grant_;
  Interest interest_ = Interest::kRead;
};

}  // namespace

TcpTransport::TcpTransport(HelperPool& helpers, size_t connections)
    : helpers_(helpers), connections_(connections) {
  for (size_t i = 0; i < connections; ++i) {
    senders_.push_back(std::make_unique<EventLoop>("dd-sender"));
  }
}

void TcpTransport::serve(Socket socket, uint32_t lane, std::shared_ptr<Source> source) {
  // A link's lanes go to different threads, and different links start at different ones.
  EventLoop& loop = *senders_[(source->session().id + lane) % senders_.size()];
  socket.tune_for_bulk();
  const int fd = socket.fd();
  loop.watch(fd, std::make_shared<LaneSender>(loop, std::move(socket), std::move(source)));
}

void TcpTransport::stop() {
  for (const auto& loop : senders_) loop->stop();
}

}  // namespace datadist
