// Leases, from the owner's side and from the reader's.
#include "core/endpoint.hpp"

namespace datadist {
namespace {

void check_incarnation(const Lease& lease, uint64_t present) {
  if (lease.incarnation == present) return;
  throw Error(Status::kKvCacheNotExist, "the lease is from incarnation ", lease.incarnation,
              " of '", lease.owner, "', which is now incarnation ", present);
}

// Ends the lease of a failed pull. Unless the stream broke, the reader already knows the cause.
void report_failure(Link& link, uint64_t lease, const std::exception& failure, const Call& call) {
  try {
    link.ask(wire::Finish{.offer = lease, .outcome = as_error(failure).status()}, call);
  } catch (const Error&) {
    if (dynamic_cast<const Broken*>(&failure)) throw;
  }
}

}  // namespace

// Marks a lease as being pulled, so that a second pull neither spends it nor ends it.
class Endpoint::Pulling {
 public:
  Pulling(Endpoint& endpoint, const Lease& lease)
      : endpoint_(endpoint), key_(lease.owner, lease.id) {
    const auto lock = endpoint.lock_open();
    over = endpoint.link_to(lease.owner);
    check_incarnation(lease, over.link->session().peer_incarnation);
    if (!endpoint.pulling_.insert(key_).second) {
      throw Error(Status::kRepeatRequest, "the lease is being pulled already");
    }
  }

  ~Pulling() {
    std::lock_guard lock(endpoint_.mutex_);
    endpoint_.pulling_.erase(key_);
  }

  UpLink over;

 private:
  Endpoint& endpoint_;
  const std::pair<std::string, uint64_t> key_;
};

Lease Endpoint::publish(const std::shared_ptr<Region>& region, Indices blocks, std::string tag,
                        std::string reader, double seconds) {
  wire::check_tag(tag);
  wire::check_name(reader, "the reader's name");
  const Duration duration = checked_duration(seconds, "seconds");
  auto selection = std::make_shared<const Selection>(
      region->layout().checked({std::move(blocks)}, Repeats::kAllowed));
  const auto lock = lock_open();
  check_registered(region);
  region->lifetime().check();
  return leases_.add({std::make_shared<Offer>(region), std::move(selection), std::move(tag),
                      std::move(reader), duration});
}

void Endpoint::renew(const Lease& lease) {
  const auto lock = lock_open();
  if (lease.owner == name_) {
    check_incarnation(lease, incarnation_);
    return leases_.renew(lease.id);
  }
  Link& link = *link_to(lease.owner).link;
  check_incarnation(lease, link.session().peer_incarnation);
  link.tell(wire::Renew{lease.id});
}

// A lease that has ended, with its incarnation or otherwise, is as released as it can be.
void Endpoint::release(const Lease& lease) {
  const auto lock = lock_open();
  if (lease.owner == name_) {
    if (lease.incarnation == incarnation_) leases_.end(lease.id, kReleased);
    return;
  }
  Link& link = *link_to(lease.owner).link;
  if (lease.incarnation == link.session().peer_incarnation) link.tell(wire::Release{lease.id});
}

PullResult Endpoint::pull(const Lease& lease, const std::shared_ptr<Region>& region, Indices blocks,
                          const std::string& tag, double timeout_seconds) {
  Call call("the pull from '" + lease.owner + "'", checked_duration(timeout_seconds, "timeout"));
  const auto endpoint_use = lifetime_.enter(call);
  const Pulling pulling(*this, lease);
  Link& link = *pulling.over.link;
  const auto link_use = link.lifetime().enter(call);
  wire::Transfer request{.offer = lease.id, .tag = tag};
  Finished finished = Finished::kNo;
  try {
    wire::check_tag(tag);
    const auto region_use = use_region(region, call);
    const Layout& layout = region->layout();
    const Selection slots = layout.checked({std::move(blocks)}, Repeats::kRefused);
    request.shape = {layout.block_bytes, layout.planes_in(slots), slots.plane_bytes};
    request.end = layout.bytes_in(slots);
    finished = pulling.over.channel->transfer(request, {*region, slots}, call);
  } catch (const std::exception& failure) {
    report_failure(link, lease.id, failure, call);
    throw;
  }
  // Every byte is here, but it is the right one only if the lease has held until now.
  if (finished == Finished::kNo) link.ask(request.finish(), call);
  return {request.end, pulling.over.path};
}

void Endpoint::abandon(const Lease& lease, Status outcome) {
  std::lock_guard lock(mutex_);
  const auto entry = outbound_.find(lease.owner);
  if (entry == outbound_.end() || pulling_.contains({lease.owner, lease.id})) return;
  Link& link = *entry->second.link;
  if (lease.incarnation != link.session().peer_incarnation) return;
  link.tell(wire::Finish{.offer = lease.id, .outcome = outcome});
}

size_t Endpoint::lease_count() const {
  std::lock_guard lock(mutex_);
  return leases_.size();
}

Grant Endpoint::on_transfer(const Link& link, const wire::Transfer& request,
                            Lifetime::Interrupt interrupt) {
  if (request.verb != wire::Verb::kPull) return grant_share(link, request, std::move(interrupt));
  std::lock_guard lock(mutex_);
  return leases_.grant(request, reader_behind(link), std::move(interrupt));
}

void Endpoint::on_renew(const Link& link, const wire::Renew& request) {
  std::lock_guard lock(mutex_);
  leases_.check_reader(request.lease, reader_behind(link));
  leases_.renew(request.lease);
}

void Endpoint::on_release(const Link& link, const wire::Release& request) {
  std::lock_guard lock(mutex_);
  leases_.check_reader(request.lease, reader_behind(link));
  leases_.end(request.lease, kReleased);
}

void Endpoint::on_finish(const Link& link, const wire::Finish& request) {
  std::lock_guard lock(mutex_);
  if (request.verb != wire::Verb::kPull) {
    check_serves(link);
    return shares_.finish(request);
  }
  leases_.check_reader(request.offer, reader_behind(link));
  const bool pulled = request.outcome == Status::kSuccess;
  leases_.end(request.offer, pulled ? kPulled : pull_failed(request.outcome));
}

void Endpoint::end_leases_of(const std::string& reader) {
  leases_.end_if([&](const LeaseTerms& terms) { return terms.reader == reader; }, kUnlinked);
}

std::function<void()> Endpoint::lease_alarm(uint64_t id) {
  return [weak = weak_from_this(), id] {
    const auto self = weak.lock();
    if (!self) return;
    std::lock_guard lock(self->mutex_);
    self->leases_.expire_if_due(id);
  };
}

}  // namespace datadist
