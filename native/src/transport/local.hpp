// Pool-to-pool copy between two endpoints of one node.
#pragma once

#include <functional>

#include "base/helper_pool.hpp"
#include "transport/transport.hpp"

namespace datadist {

// Gives the owner's end of a link if that is on this node, or else null.
using FindSource = std::function<std::shared_ptr<Source>(const Session&)>;

std::unique_ptr<Transport> make_local_transport(FindSource find_source, HelperPool& helpers,
                                                size_t max_threads_per_pull);

}  // namespace datadist
