// Registered memory, with its layout and the count of who touches it.
#pragma once

#include <memory>
#include <mutex>

#include "base/lifetime.hpp"
#include "memory/memory.hpp"

namespace datadist {

// Without the base, the binding would hand the core a pointer whose last drop takes the GIL.
class Region : public std::enable_shared_from_this<Region> {
 public:
  Region(std::unique_ptr<Memory> memory, Layout layout)
      : layout_(std::move(layout)), size_(memory->size()), memory_(std::move(memory)) {
    layout_.check(size_);
  }

  const Layout& layout() const { return layout_; }
  uint64_t size() const { return size_; }
  Lifetime& lifetime() { return lifetime_; }

  // Valid only while the caller holds a Use of lifetime().
  const Memory& memory() const { return *memory_; }

  // Once the lifetime has ended: waits for its users, then lets go of the memory.
  void retire() {
    lifetime_.wait_until_unused();
    std::lock_guard lock(retiring_);
    memory_.reset();
  }

 private:
  const Layout layout_;
  const uint64_t size_;
  Lifetime lifetime_;
  std::mutex retiring_;
  std::unique_ptr<Memory> memory_;
};

}  // namespace datadist
