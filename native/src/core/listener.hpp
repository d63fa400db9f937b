// The node's one port. It authenticates each connection, then hands it to an endpoint as a new
// link, or to a transport as a lane of an existing one.
#pragma once

#include "core/context.hpp"
#include "wire/socket.hpp"

namespace datadist {

// Accepts until the context's control loop stops.
void start_listener(Context& context, Socket socket);

}  // namespace datadist
