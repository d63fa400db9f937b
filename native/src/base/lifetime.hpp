// Lets an object end while other threads use it: refuse new users, interrupt the present ones,
// and wait until they have left.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <utility>

#include "base/call.hpp"
#include "base/error.hpp"

namespace datadist {

class Lifetime {
 public:
  // Runs under the Lifetime's lock, so never after its Use is gone. It must not block.
  using Interrupt = std::function<void(const Error&)>;

  // Must not outlive its Lifetime.
  class [[nodiscard]] Use {
   public:
    Use(Use&& other) noexcept
        : lifetime_(std::exchange(other.lifetime_, nullptr)), entry_(other.entry_) {}
    ~Use();

   private:
    friend class Lifetime;
    Use(Lifetime* lifetime, std::list<Interrupt>::iterator entry)
        : lifetime_(lifetime), entry_(entry) {}

    Lifetime* lifetime_;
    std::list<Interrupt>::iterator entry_;
  };

  // Both throw the reason if the lifetime has ended.
  Use enter(Interrupt interrupt);
  Use enter(Call& call);

  // Only the first reason counts.
  void end(const Error& reason);
  bool ended() const;
  void check() const;
  void wait_until_unused();

 private:
  mutable std::mutex mutex_;
  std::condition_variable unused_;
  std::list<Interrupt> users_;
  std::optional<Error> reason_;
};

}  // namespace datadist
