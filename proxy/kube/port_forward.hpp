#pragma once

#include "proxy/kube/credentials.hpp"

namespace towline::kube {

// A connection to a pod, through the API server's port-forward. It is connected() once the server has agreed, which is
// before the pod is dialled. `dialled` is a socket that is connecting to the API server, at `access.to`.
std::unique_ptr<net::Socket> forward_port(event::Loop& loop, std::unique_ptr<net::Socket> dialled,
                                          const ApiAccess& access, const std::string& namespace_name,
                                          const std::string& pod, std::uint16_t port);

}  // namespace towline::kube
