#include "core/node.hpp"

#include "core/listener.hpp"
#include "transport/local.hpp"
#include "transport/tcp.hpp"

namespace datadist {
namespace {

constexpr int64_t kMaxConnections = 64;
constexpr size_t kHelpersPerConnection = 4;

size_t checked_connections(const NodeOptions& options) {
  if (options.connections < 1 || options.connections > kMaxConnections) {
    throw Error(Status::kParamInvalid, "connections must be between 1 and ", kMaxConnections,
                ", not ", options.connections);
  }
  return static_cast<size_t>(options.connections);
}

Pulse checked_pulse(const NodeOptions& options) {
  const Pulse pulse{checked_duration(options.heartbeat_seconds, "heartbeat_seconds"),
                    checked_duration(options.dead_after_seconds, "dead_after_seconds")};
  if (pulse.patience <= pulse.interval) {
    throw Error(Status::kParamInvalid, "dead_after_seconds must be above heartbeat_seconds");
  }
  return pulse;
}

// Only the two ends of a link know its key, so a peer elsewhere cannot pass for one on this node.
std::shared_ptr<Source> find_local_source(const Directory& directory, const Session& session) {
  const auto owner = directory.find(session.peer);
  const auto link = owner ? owner->find_admitted(session.id) : nullptr;
  return link && equal_in_constant_time(link->session().key, session.key) ? link : nullptr;
}

}  // namespace

Node::Node(const NodeOptions& options) {
  const size_t connections = checked_connections(options);
  const Pulse pulse = checked_pulse(options);
  Socket socket = Socket::listen(Address(options.host, options.port));
  port_ = socket.local_port();

  context_ = std::make_shared<Context>(pulse, options.events, kHelpersPerConnection * connections);
  if (options.local_copy) {
    const auto find_source = [&directory = context_->directory](const Session& session) {
      return find_local_source(directory, session);
    };
    context_->transports.push_back(
        make_local_transport(find_source, context_->helpers, connections));
  }
  context_->transports.push_back(std::make_unique<TcpTransport>(context_->helpers, connections));
  start_listener(*context_, std::move(socket));
}

std::shared_ptr<Endpoint> Node::create_endpoint(const std::string& name, std::string key,
                                                Fingerprint fingerprint, Role role) {
  auto endpoint =
      std::make_shared<Endpoint>(context_, name, std::move(key), std::move(fingerprint), role);
  context_->directory.add(name, endpoint);
  return endpoint;
}

void Node::close() {
  std::lock_guard lock(closing_);
  for (const auto& endpoint : context_->directory.close()) endpoint->close();
  context_->control.stop();
  for (const auto& transport : context_->transports) transport->stop();
  context_->helpers.stop();
}

}  // namespace datadist
