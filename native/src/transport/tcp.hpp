// Scatter/gather TCP, straight between the pools. A lane is one data connection of a link.
#pragma once

#include <vector>

#include "base/event_loop.hpp"
#include "base/helper_pool.hpp"
#include "transport/transport.hpp"

namespace datadist {

class TcpTransport final : public Transport {
 public:
  static constexpr std::string_view kName = "tcp";
  // Up to here a transfer is bound by latency: both sides poll for it rather than sleep, and no
  // second thread is worth waking.
  static constexpr uint64_t kSmallBytes = 256 << 10;

  TcpTransport(HelperPool& helpers, size_t connections);

  std::string_view name() const override { return kName; }
  bool reaches(const Session&) const override { return true; }
  std::shared_ptr<Channel> open(const std::shared_ptr<LinkEnd>& link, const Call& call) override;
  void serve(Socket socket, uint32_t lane, std::shared_ptr<LinkEnd> link) override;
  void stop() override;

 private:
  HelperPool& helpers_;
  const size_t connections_;
  // They serve every link of the node, so the number of threads does not grow with the links.
  std::vector<std::unique_ptr<EventLoop>> servers_;
};

}  // namespace datadist
