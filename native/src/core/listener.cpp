#include "core/listener.hpp"

#include "core/endpoint.hpp"
#include "wire/handshake.hpp"

namespace datadist {
namespace {

constexpr size_t kMaxHandshakes = 512;
constexpr auto kAcceptPause = std::chrono::milliseconds(100);

}  // namespace

// The listening side of one handshake. Runs on the control loop only.
class Greeter final : public Watcher, public std::enable_shared_from_this<Greeter> {
 public:
  Greeter(Context& context, Socket socket) : context_(context), socket_(std::move(socket)) {}

  void start() {
    context_.control.watch(socket_.fd(), shared_from_this());
    deadline_ = context_.control.at(Clock::now() + context_.pulse.handshake_limit(),
                                    [self = shared_from_this()] { self->stop_watching(); });
  }

  // The loop holds the only lasting references, so this also closes the socket if it is still here.
  void stop_watching() {
    context_.control.cancel(deadline_);
    if (socket_) context_.control.forget(socket_.fd());
  }

  void on_ready() override {
    try {
      const auto frame = reader_.poll(socket_);
      if (!frame) return;
      if (!endpoint_) return challenge(wire::parse_hello(*frame));
      admit(frame->as<wire::Proof>());
    } catch (const std::exception& exception) {
      refuse(exception);
    }
  }

 private:
  void challenge(wire::Hello hello) {
    hello_ = std::move(hello);
    endpoint_ = context_.directory.find(hello_.target);
    if (!endpoint_) {
      throw Error(Status::kLinkFailed, "the node there has no endpoint named '", hello_.target,
                  "'");
    }
    if (hello_.session != 0) {
      link_ = endpoint_->find_end(hello_.session, true);
      if (!link_) throw Error(Status::kLinkFailed, "'", hello_.target, "' has dropped the link");
    }
    challenge_ = {endpoint_->incarnation(), context_.pulse.patience_ms(),
                  link_ ? hello_.session : random_id(), random_nonce()};
    socket_.send_now(wire::encode(challenge_));
  }

  void admit(const wire::Proof& proof) {
    const std::string_view key = link_ ? bytes_of(link_->session().key) : endpoint_->key();
    const auto secrets = wire::derive_secrets(key, hello_, challenge_);
    if (!equal_in_constant_time(proof.mac, secrets.caller_proof)) {
      throw Error(Status::kLinkFailed, "the two sides have different link keys");
    }
    stop_watching();
    const wire::Proof our_proof{secrets.listener_proof};
    if (link_) {
      Transport& transport = context_.transport_named(hello_.transport);
      socket_.send_now(wire::encode(our_proof));
      if (hello_.called_back)
        return link_->take_lane(hello_.transport, hello_.lane, std::move(socket_));
      return transport.serve(std::move(socket_), hello_.lane, link_);
    }
    const Session session{challenge_.session, secrets.session_key, hello_.target,
                          hello_.caller,      hello_.incarnation,  true};
    const Pulse pulse = context_.pulse.suited_to(hello_.patience_ms);
    // Admitted before the proof goes out: a caller on this node looks for the session at once.
    endpoint_->start_link(std::move(socket_), session, pulse)->tell(our_proof);
  }

  void refuse(const std::exception& cause) {
    stop_watching();
    if (!socket_) return;
    try {
      socket_.send(wire::encode(wire::Answer::refusal(Error(Status::kLinkFailed, cause.what()))));
    } catch (const Broken&) {
      // Nobody is left to tell.
    }
  }

  Context& context_;
  Socket socket_;
  wire::FrameReader reader_;
  EventLoop::Timer deadline_;
  wire::Hello hello_;
  wire::Challenge challenge_;
  std::shared_ptr<Endpoint> endpoint_;
  std::shared_ptr<Link> link_;  // Set if the connection is a lane.
};

void Listener::start() { context_.control.watch(socket_.fd(), shared_from_this()); }

void Listener::stop() {
  context_.control.forget(socket_.fd());
  socket_.shut_down();  // The loop may hold this object, and so the descriptor, a moment longer.
}

void Listener::on_ready() {
  try {
    Socket accepted = socket_.accept();
    if (!accepted) return;
    make_room();
    const auto greeter = std::make_shared<Greeter>(context_, std::move(accepted));
    greeter->start();
    greeters_.push_back(greeter);
  } catch (const std::exception&) {
    pause();
  }
}

// The oldest goes, so that connections which say nothing cannot lock real peers out.
void Listener::make_room() {
  std::erase_if(greeters_, [](const auto& greeter) { return greeter.expired(); });
  if (greeters_.size() < kMaxHandshakes) return;
  greeters_.front().lock()->stop_watching();
  greeters_.pop_front();
}

// Out of descriptors, the socket stays readable, and trying again at once would spin.
void Listener::pause() {
  context_.control.set_interest(socket_.fd(), Interest::kNone);
  context_.control.at(Clock::now() + kAcceptPause, [self = shared_from_this()] {
    self->context_.control.set_interest(self->socket_.fd(), Interest::kRead);
  });
}

}  // namespace datadist
