// Races every operation of the core against every other, for the sanitizers to watch. Memory is
// freed when it is unregistered, so a late access is a use after free. Checks that a successful
// pull has the right bytes, and that every lease ends exactly once.
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <iostream>
#include <random>
#include <set>
#include <thread>

#include "core/node.hpp"
#include "memory/host_memory.hpp"
#include "tiers/copies.hpp"

namespace {

using namespace datadist;

constexpr uint64_t kBlocks = 48;
constexpr uint64_t kBlockBytes = 64 << 10;
constexpr int kPullers = 4;
const std::string kHost = "127.0.0.1";

void expect(bool condition, const char* what) {
  if (condition) return;
  std::cerr << "failed: " << what << "\n";
  std::abort();
}

uint64_t below(uint64_t limit) {
  thread_local std::mt19937_64 generator(std::random_device{}());
  return generator() % limit;
}

std::byte filling(uint64_t block) { return static_cast<std::byte>(block + 1); }

// A value that one thread replaces while others use it.
template <class T>
class Slot {
 public:
  T get() const {
    std::lock_guard lock(mutex_);
    return value_;
  }
  T replace(T value) {
    std::lock_guard lock(mutex_);
    return std::exchange(value_, std::move(value));
  }

 private:
  mutable std::mutex mutex_;
  T value_;
};

using Bytes = std::shared_ptr<std::vector<std::byte>>;

Bytes empty_pool() { return std::make_shared<std::vector<std::byte>>(kBlocks * kBlockBytes); }

std::shared_ptr<Region> register_pool(Endpoint& endpoint, const Bytes& pool) {
  return endpoint.register_memory(borrow_host_memory(*pool, pool),
                                  {kBlocks, kBlockBytes, kBlockBytes, {0}});
}

Indices some_blocks() {
  Indices blocks(below(2) ? 1 : 1 + below(kBlocks));
  for (size_t i = 0; i < blocks.size(); ++i) blocks[i] = static_cast<uint32_t>(i * 7 % kBlocks);
  return blocks;
}

void check_arrival(const Bytes& pool, const Indices& blocks, const Indices& slots) {
  for (size_t i = 0; i < blocks.size(); ++i) {
    const std::span slot(pool->data() + slots[i] * kBlockBytes, kBlockBytes);
    const std::vector expected(kBlockBytes, filling(blocks[i]));
    expect(std::ranges::equal(slot, expected), "a successful transfer has the right bytes");
  }
}

// Host to disk to host, on a stream that several threads share.
void race_tiers() {
  Stream stream;
  const Fd disk = Fd::checked(::memfd_create("disk", 0), "a memfd");
  const auto round_trips = [&](int64_t block) {
    const std::vector from(kBlockBytes, filling(block));
    const DiskAddress place{disk.get(), block * kBlockBytes};
    for (int i = 0; i < 50; ++i) {
      std::vector<std::byte> back(kBlockBytes), to(kBlockBytes);
      const auto at = [](const auto& bytes) { return reinterpret_cast<uintptr_t>(bytes.data()); };
      copy_host_to_disk({{place, at(from)}}, kBlockBytes, stream);
      copy_disk_to_host({{at(back), place}}, kBlockBytes, stream);
      copy_host_to_device({{at(to), at(back)}}, kBlockBytes, stream).wait(60);
      expect(to == from, "chained copies deliver");
    }
  };
  std::vector<std::jthread> threads;
  for (int block = 0; block < kPullers; ++block) threads.emplace_back(round_trips, block);
}

class Stress {
 public:
  explicit Stress(bool local) : reader_node_(local ? owner_node_ : other_node_) {
    start_owner();
    start_reader();
  }

  void run(Duration duration) {
    std::vector<std::thread> threads;
    const auto repeat = [&](void (Stress::*step)()) {
      threads.emplace_back([this, step] {
        while (!done_) {
          try {
            (this->*step)();
          } catch (const Error& error) {
            expect(error.status() != Status::kFailed, error.what());
            ++failures_;
            std::this_thread::yield();
          }
        }
      });
    };
    for (int i = 0; i < kPullers; ++i) repeat(&Stress::pull_some);
    for (int i = 0; i < 2; ++i) repeat(&Stress::move_shared);
    repeat(&Stress::disturb);
    std::this_thread::sleep_for(duration);
    // Closed under load, and from two threads at once.
    threads.emplace_back([this] { reader_node_.close(); });
    owner_node_.close();
    done_ = true;
    for (auto& thread : threads) thread.join();
    check_totals();
  }

 private:
  static NodeOptions options() {
    return {.host = kHost, .heartbeat_seconds = 0.01, .dead_after_seconds = 1, .events = true};
  }

  void start_owner() {
    owner_.replace(owner_node_.create_endpoint("owner", "key", {}, Role::kPrefill));
    fill_owner();
  }

  void fill_owner() {
    const Bytes pool = empty_pool();
    for (uint64_t block = 0; block < kBlocks; ++block) {
      std::fill_n(pool->data() + block * kBlockBytes, kBlockBytes, filling(block));
    }
    source_.replace(register_pool(*owner_.get(), pool));
    owner_.get()->share("pool", {source_.get()});
  }

  void start_reader() {
    reader_.replace(reader_node_.create_endpoint("reader", "key", {}, Role::kDecode));
  }

  void pull_some() {
    const auto reader = reader_.get();
    if (reader->links().empty()) reader->link("owner", Address(kHost, owner_node_.port()), 2);
    const Indices blocks = some_blocks();
    const Indices slots(blocks.rbegin(), blocks.rend());

    const Bytes pool = empty_pool();
    const auto target = register_pool(*reader, pool);
    target_.replace(target);
    const double seconds = below(8) ? 5 : 0.002;
    const Lease lease = owner_.get()->publish(source_.get(), blocks, "tag", "reader", seconds);
    ++published_;
    lease_.replace(lease);
    try {
      reader->pull(lease, target, slots, "tag", below(8) ? 5 : 0.001);
    } catch (const Error&) {
      std::ranges::fill(*pool, std::byte{0});  // A data race if a late byte lands.
      reader->unregister(target);
      throw;
    }
    check_arrival(pool, blocks, slots);
    ++pulled_;
    reader->unregister(target);
  }

  // A read by the side that made the link, or a write by the other, which is called back.
  void move_shared() {
    const auto reader = reader_.get();
    const auto owner = owner_.get();
    const Indices blocks = some_blocks();
    const Indices slots(blocks.rbegin(), blocks.rend());
    const Bytes pool = empty_pool();
    const auto target = register_pool(*reader, pool);
    const double timeout = below(8) ? 5 : 0.001;
    try {
      if (below(2)) {
        const Far far{"owner", reader->find("owner", "pool", 5).id, {blocks}, true};
        reader->transfer(wire::Verb::kRead, far, target, {slots}, timeout);
      } else {
        const std::string name = concat("inbox ", random_id());
        reader->share(name, {.region = target, .writable = true});
        const Far far{"reader", owner->find("reader", name, 5).id, {slots}, true};
        owner->transfer(wire::Verb::kWrite, far, source_.get(), {blocks}, timeout);
      }
    } catch (const Error&) {
      reader->unregister(target);
      throw;
    }
    reader->unregister(target);
    check_arrival(pool, blocks, slots);
    ++shared_;
  }

  void disturb() {
    std::this_thread::sleep_for(std::chrono::milliseconds(below(40)));
    const auto either = below(2) ? owner_.get() : reader_.get();
    switch (below(10)) {
      case 0:
        return either->unlink(either->name() == "owner" ? "reader" : "owner");
      case 1:
        return either->release(lease_.get());
      case 2:
        return either->renew(lease_.get());
      case 3:
        return either->switch_role(Role::kMix);
      case 4:
        return reader_.get()->unregister(target_.get());
      case 5:
        owner_.get()->unregister(source_.get());
        return fill_owner();
      case 6:
        owner_.get()->close();
        return start_owner();
      case 7:
        return either->leave(either->name() == "owner" ? "reader" : "owner", 1);
      case 8:
        return owner_.get()->share("pool", {source_.get()});
      default:
        reader_.get()->close();
        return start_reader();
    }
  }

  void check_totals() {
    std::set<uint64_t> ended;
    for (const Event& event : owner_node_.events().take()) {
      if (const auto* end = std::get_if<LeaseEnded>(&event)) {
        expect(ended.insert(end->lease.id).second, "no lease ends twice");
      }
    }
    expect(ended.size() == published_, "every lease ends");
    expect(pulled_ > 0 && shared_ > 0 && failures_ > 0, "transfers both succeed and fail");
    std::cout << published_ << " leases, " << pulled_ << " pulled, " << shared_ << " shared\n";
  }

  Node owner_node_{options()};
  Node other_node_{options()};
  Node& reader_node_;
  Slot<std::shared_ptr<Endpoint>> owner_, reader_;
  Slot<std::shared_ptr<Region>> source_, target_;
  Slot<Lease> lease_{};
  std::atomic<bool> done_ = false;
  std::atomic<size_t> published_ = 0, pulled_ = 0, shared_ = 0, failures_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  const Duration each = checked_duration(argc > 1 ? std::atof(argv[1]) : 5, "the run time");
  for (const bool local : {true, false}) Stress(local).run(each);
  race_tiers();
}
