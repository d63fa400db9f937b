#include "core/lease_table.hpp"

#include "base/crypto.hpp"

namespace datadist {
namespace {

constexpr size_t kRememberedEnds = 1024;

void check_request(const wire::Read& request, const LeaseTerms& terms) {
  if (request.tag != terms.tag) {
    throw Error(Status::kParamInvalid, "the tag differs from the one the lease was published with");
  }
  const Layout& layout = terms.offer->region->layout();
  const size_t blocks = terms.offer->blocks.size();
  const auto compare = [](const char* what, uint64_t owners, uint64_t readers) {
    if (owners == readers) return;
    throw Error(Status::kParamInvalid, what, " is ", owners, " in the lease but ", readers,
                " in the pull");
  };
  compare("the number of blocks", blocks, request.blocks);
  compare("block_bytes", layout.block_bytes, request.block_bytes);
  compare("the number of planes", layout.plane_offsets.size(), request.planes);
  if (request.begin >= request.end || request.end > layout.bytes_in(blocks)) {
    throw Error(Status::kParamInvalid, "bytes ", request.begin, " to ", request.end,
                " are no range within the lease's ", layout.bytes_in(blocks));
  }
}

}  // namespace

LeaseTable::LeaseTable(std::string owner, uint64_t incarnation, EventLoop& loop, EventQueue& events,
                       MakeAlarm make_alarm)
    : owner_(std::move(owner)),
      incarnation_(incarnation),
      loop_(loop),
      events_(events),
      make_alarm_(std::move(make_alarm)) {}

Lease LeaseTable::add(LeaseTerms terms) {
  uint64_t id = random_id();
  while (leases_.contains(id)) id = random_id();
  const auto expiry = start_timer(id, terms.duration);
  leases_.emplace(id, Entry{std::move(terms), expiry});
  return {owner_, incarnation_, id};
}

void LeaseTable::check_reader(uint64_t id, const std::string& reader) {
  if (live(id).terms.reader != reader) {
    throw Error(Status::kKvCacheNotExist, "the lease is made out to another reader, not to '",
                reader, "'");
  }
}

Grant LeaseTable::grant(const wire::Read& request, const std::string& reader,
                        Lifetime::Interrupt interrupt) {
  check_reader(request.lease, reader);
  const LeaseTerms& terms = leases_.at(request.lease).terms;
  check_request(request, terms);
  Region& region = *terms.offer->region;
  auto use = region.lifetime().enter(std::move(interrupt));
  const Selection selection{region.layout(), terms.offer->blocks, request.begin, request.end};
  return {terms.offer, std::move(use), region.memory().read(selection)};
}

void LeaseTable::renew(uint64_t id) {
  Entry& entry = live(id);
  loop_.cancel(std::exchange(entry.expiry, start_timer(id, entry.terms.duration)));
}

void LeaseTable::end(uint64_t id, LeaseEnd how) {
  const auto ended = leases_.extract(id);
  if (!ended) return;
  ended.mapped().terms.offer->withdrawn = true;
  loop_.cancel(ended.mapped().expiry);
  if (recently_ended_.size() == kRememberedEnds) recently_ended_.pop_front();
  recently_ended_.emplace_back(id, how.cause);
  events_.push(LeaseEnded{{owner_, incarnation_, id}, how.cause, how.status});
}

void LeaseTable::end_if(const std::function<bool(const LeaseTerms&)>& matches, LeaseEnd how) {
  for (auto next = leases_.begin(); next != leases_.end();) {
    const auto entry = next++;
    if (matches(entry->second.terms)) end(entry->first, how);
  }
}

void LeaseTable::expire_if_due(uint64_t id) {
  const auto entry = leases_.find(id);
  if (entry != leases_.end() && entry->second.expiry.first <= Clock::now()) end(id, kExpired);
}

LeaseTable::Entry& LeaseTable::live(uint64_t id) {
  expire_if_due(id);  // The timer runs late if this process was frozen.
  if (const auto entry = leases_.find(id); entry != leases_.end()) return entry->second;
  for (const auto& [ended, cause] : recently_ended_) {
    if (ended == id) throw Error(Status::kKvCacheNotExist, "the lease has ended: ", cause);
  }
  throw Error(Status::kKvCacheNotExist, "'", owner_, "' has no such lease");
}

EventLoop::Timer LeaseTable::start_timer(uint64_t id, Duration duration) {
  return loop_.at(Clock::now() + duration, make_alarm_(id));
}

}  // namespace datadist
