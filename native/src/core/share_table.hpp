// The memory that one endpoint offers to every linked peer, by name. A share never comes back under
// its id, so one that is here after a transfer was here all through it. Not thread-safe: the
// endpoint locks.
#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>

#include "transport/transport.hpp"

namespace datadist {

struct ShareTerms {
  std::shared_ptr<Region> region;
  int64_t block = -1;  // Negative for all.
  bool writable = false;
  bool once = false;  // It ends when peers have taken every plane of its block.
  std::string note{};
};

// What a transfer needs of a share, and can use without the lock.
struct SharedMemory : Offer {
  std::string name;
  int64_t block;
  bool writable;

  // Throws unless the request stays within the share.
  Selection checked(const wire::Transfer& request) const;
};

class ShareTable {
 public:
  explicit ShareTable(std::string owner) : owner_(std::move(owner)) {}

  // Replaces any share of that name.
  void add(const std::string& name, ShareTerms terms);
  bool contains(const std::string& name) const { return ids_.contains(name); }
  void remove(const std::string& name);
  void remove_when_alone(const std::string& name);
  void remove_all_of(const Region& region);

  std::vector<wire::Place> locate(uint64_t address) const;
  // These throw if the share is not here.
  wire::Share find(const std::string& name) const;
  std::shared_ptr<const SharedMemory> live(uint64_t id) const;
  void finish(const wire::Finish& request);

 private:
  struct Entry {
    std::shared_ptr<SharedMemory> memory;
    std::string note;
    std::vector<bool> untaken;  // By plane. Empty unless the share is `once`.
    bool lingers = false;
  };

  void erase(uint64_t id);
  void erase_lingerers(const Region* region);

  const std::string owner_;
  std::unordered_map<uint64_t, Entry> shares_;
  std::map<std::string, uint64_t> ids_;
  std::unordered_map<const Region*, std::set<uint64_t>> by_region_;
};

}  // namespace datadist
