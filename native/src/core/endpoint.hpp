// One engine rank as its peers see it: a name, registered memory, links and leases. Every method
// is thread-safe. The definitions are in endpoint.cpp, endpoint_links.cpp and endpoint_leases.cpp.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/context.hpp"
#include "core/lease_table.hpp"
#include "core/link.hpp"

namespace datadist {

enum class Role { kPrefill = 1, kDecode = 2, kMix = 3 };

struct LinkInfo {
  std::string peer;
  uint64_t incarnation;  // The peer's.
  bool inbound;
  std::string path;
};

struct PullResult {
  uint64_t bytes;
  std::string path;
};

class Endpoint final : public LinkHost, public std::enable_shared_from_this<Endpoint> {
 public:
  Endpoint(std::shared_ptr<Context> context, std::string name, std::string key,
           Fingerprint fingerprint, Role role);

  const std::string& name() const { return name_; }
  uint64_t incarnation() const { return incarnation_; }
  Role role() const;
  void switch_role(Role role);
  // Returns when nothing touches the endpoint's memory any more.
  void close();

  std::shared_ptr<Region> register_memory(std::unique_ptr<Memory> memory, Layout layout);
  void unregister(const std::shared_ptr<Region>& region);

  LinkInfo link(const std::string& peer, const Address& address, double timeout_seconds);
  void unlink(const std::string& peer);
  std::vector<LinkInfo> links() const;
  void accept_links(bool accept);

  Lease publish(const std::shared_ptr<Region>& region, std::span<const int64_t> blocks,
                std::string tag, std::string reader, double seconds);
  void renew(const Lease& lease);
  void release(const Lease& lease);
  PullResult pull(const Lease& lease, const std::shared_ptr<Region>& region,
                  std::span<const int64_t> blocks, const std::string& tag, double timeout_seconds);
  size_t lease_count() const;

  // For the node's listener.
  const std::string& key() const { return key_; }
  std::shared_ptr<Link> admit(Socket socket, Session session, Pulse pulse);
  std::shared_ptr<Link> find_admitted(uint64_t session) const;

 private:
  struct UpLink {
    std::shared_ptr<Link> link;
    std::string path;
    std::shared_ptr<Channel> channel;  // Outbound links only.
  };
  using UpLinks = std::map<std::string, UpLink>;
  class Dialling;
  class Pulling;

  void on_open(const std::shared_ptr<Link>& link, const wire::Open& request) override;
  void on_renew(const Link& link, const wire::Renew& request) override;
  void on_release(const Link& link, const wire::Release& request) override;
  void on_finish(const Link& link, const wire::Finish& request) override;
  Grant on_read(const Link& link, const wire::Read& request,
                Lifetime::Interrupt interrupt) override;
  void on_lost(Link& link, const LinkEnd& end) override;

  std::shared_ptr<Link> dial(const std::string& peer, const Address& address, const Call& call);
  LinkInfo bring_up(const std::shared_ptr<Link>& link, Call& call);
  uint64_t read_blocks(Channel& channel, uint64_t lease, const std::shared_ptr<Region>& region,
                       std::span<const int64_t> blocks, const std::string& tag, Call& call);
  std::function<void()> lease_alarm(uint64_t id);

  // Locks, and throws if the endpoint is closed.
  std::unique_lock<std::mutex> lock_open() const;

  // These need the lock.
  void check_registered(const std::shared_ptr<Region>& region) const;
  const UpLink& link_to(const std::string& owner) const;
  const std::string& reader_behind(const Link& link) const;
  void add_link(UpLinks& links, UpLink link);
  void drop_link(UpLinks& links, std::string peer, const LinkEnd& end);
  void end_leases_of(const std::string& reader);

  const std::shared_ptr<Context> context_;
  const std::string name_;
  const std::string key_;
  const Fingerprint fingerprint_;
  const uint64_t incarnation_;
  Lifetime lifetime_;

  // Never held across a wait: the node's control thread takes it.
  mutable std::mutex mutex_;
  Role role_;
  bool accepts_links_ = true;
  std::set<std::shared_ptr<Region>> regions_;
  UpLinks outbound_;
  UpLinks inbound_;
  std::map<uint64_t, std::shared_ptr<Link>> admitted_;  // Authenticated callers, up or not yet.
  std::map<std::string, Call*> dialling_;
  std::set<std::pair<std::string, uint64_t>> pulling_;
  LeaseTable leases_;
};

}  // namespace datadist
