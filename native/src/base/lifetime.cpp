#include "base/lifetime.hpp"

namespace datadist {

Lifetime::Use::~Use() {
  if (!lifetime_) return;
  std::lock_guard lock(lifetime_->mutex_);
  lifetime_->users_.erase(entry_);
  if (lifetime_->users_.empty()) lifetime_->unused_.notify_all();
}

Lifetime::Use Lifetime::enter(Interrupt interrupt) {
  std::lock_guard lock(mutex_);
  if (reason_) throw *reason_;
  return Use(this, users_.insert(users_.end(), std::move(interrupt)));
}

Lifetime::Use Lifetime::enter(Call& call) {
  return enter([&call](const Error& reason) { call.cancel(reason); });
}

void Lifetime::end(const Error& reason) {
  std::lock_guard lock(mutex_);
  if (reason_) return;
  reason_ = reason;
  for (const auto& interrupt : users_) interrupt(reason);
}

bool Lifetime::ended() const {
  std::lock_guard lock(mutex_);
  return reason_.has_value();
}

void Lifetime::check() const {
  std::lock_guard lock(mutex_);
  if (reason_) throw *reason_;
}

void Lifetime::wait_until_unused() {
  std::unique_lock lock(mutex_);
  unused_.wait(lock, [this] { return users_.empty(); });
}

}  // namespace datadist
