// Pool-to-pool copy between two endpoints of one node.
#pragma once

#include <functional>

#include "base/helper_pool.hpp"
#include "transport/transport.hpp"

namespace datadist {

// Gives the other end of a link if that is on this node, or else null.
using FindOtherEnd = std::function<std::shared_ptr<LinkEnd>(const Session&)>;

std::unique_ptr<Transport> make_local_transport(FindOtherEnd find_other_end, HelperPool& helpers,
                                                size_t max_threads_per_transfer);

}  // namespace datadist
