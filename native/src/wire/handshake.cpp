#include "wire/handshake.hpp"

namespace datadist::wire {
namespace {

template <class Message>
Message expect(const Socket& socket, const Call& call) {
  const Frame frame = receive_frame(socket, call);
  if (frame.type() == Type::kAnswer) frame.as<Answer>().throw_if_refused();
  return frame.as<Message>();
}

}  // namespace

Secrets derive_secrets(std::string_view key, const Hello& hello, const Challenge& challenge) {
  const std::string transcript = encode(hello) + encode(challenge);
  return {hmac_sha256(key, "caller" + transcript), hmac_sha256(key, "listener" + transcript),
          hmac_sha256(key, "session" + transcript)};
}

Authenticated dial_and_authenticate(const Address& address, std::string_view key, Hello hello,
                                    const Call& call) {
  Socket socket = Socket::dial(address, call);
  hello.nonce = random_nonce();
  socket.send_all(encode(hello), call);
  const auto challenge = expect<Challenge>(socket, call);
  const Secrets secrets = derive_secrets(key, hello, challenge);
  socket.send_all(encode(Proof{secrets.caller_proof}), call);
  if (!equal_in_constant_time(expect<Proof>(socket, call).mac, secrets.listener_proof)) {
    throw Error(Status::kLinkFailed, "the peer cannot prove that it has the link key");
  }
  return {std::move(socket), challenge, secrets.session_key};
}

Hello parse_hello(const Frame& frame) {
  const auto preamble = frame.fields().next<Preamble>();
  if (preamble.magic != kMagic) throw protocol_error("the magic number is wrong");
  if (preamble.version != kVersion) {
    throw Error(Status::kLinkFailed, "the listener speaks protocol version ", kVersion,
                " and the caller version ", preamble.version);
  }
  auto hello = frame.as<Hello>();
  check_name(hello.target, "the peer's name");
  check_name(hello.caller, "the caller's name");
  return hello;
}

}  // namespace datadist::wire
