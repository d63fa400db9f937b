#include "core/context.hpp"

namespace datadist {

void Directory::add(const std::string& name, std::shared_ptr<Endpoint> endpoint) {
  std::lock_guard lock(mutex_);
  if (closed_) throw Error(Status::kEngineFinalized, "the node is closed");
  if (!endpoints_.try_emplace(name, std::move(endpoint)).second) {
    throw Error(Status::kParamInvalid, "this node already has an endpoint named '", name, "'");
  }
}

void Directory::remove(const Endpoint& endpoint) {
  std::lock_guard lock(mutex_);
  std::erase_if(endpoints_, [&](const auto& entry) { return entry.second.get() == &endpoint; });
}

std::shared_ptr<Endpoint> Directory::find(const std::string& name) const {
  std::lock_guard lock(mutex_);
  const auto entry = endpoints_.find(name);
  return entry == endpoints_.end() ? nullptr : entry->second;
}

std::vector<std::shared_ptr<Endpoint>> Directory::close() {
  std::lock_guard lock(mutex_);
  closed_ = true;
  std::vector<std::shared_ptr<Endpoint>> open;
  for (const auto& [name, endpoint] : endpoints_) open.push_back(endpoint);
  return open;
}

Transport& Context::transport_named(std::string_view name) const {
  for (const auto& transport : transports) {
    if (transport->name() == name) return *transport;
  }
  throw Error(Status::kLinkFailed, "one side does not have the transport that the other asked for");
}

}  // namespace datadist
