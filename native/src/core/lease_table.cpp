#include "core/lease_table.hpp"

namespace datadist {
namespace {

constexpr size_t kRememberedEnds = 1024;

}  // namespace

LeaseTable::LeaseTable(std::string owner, uint64_t incarnation, EventLoop& loop, EventQueue& events,
                       MakeAlarm make_alarm)
    : owner_(std::move(owner)),
      incarnation_(incarnation),
      loop_(loop),
      events_(events),
      make_alarm_(std::move(make_alarm)) {}

Lease LeaseTable::add(LeaseTerms terms) {
  uint64_t id = ids_.next();
  while (leases_.contains(id)) id = ids_.next();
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

Grant LeaseTable::grant(const wire::Transfer& request, const std::string& reader,
                        Lifetime::Interrupt interrupt) {
  check_reader(request.offer, reader);
  const LeaseTerms& terms = leases_.at(request.offer).terms;
  require(request.tag == terms.tag, "the tag differs from the one the lease was published with");
  return Grant::checked(terms.offer, terms.blocks, request, "lease", std::move(interrupt));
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
