// Windows cannot replace a process's program, so no socket is ever carried.
#include "proxy/upgrade/sockets.hpp"

namespace towline::upgrade {

bool save_tcp(const net::Socket& /*socket*/, std::vector<saved::Socket>& /*sockets*/) {
  return false;
}

std::unique_ptr<net::Socket> restore_tcp(event::Loop& /*loop*/, const saved::Socket& /*record*/, int /*descriptor*/) {
  return nullptr;
}

}  // namespace towline::upgrade
