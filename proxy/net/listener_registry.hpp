#pragma once

#include <map>
#include <vector>

#include "config/config.hpp"
#include "proxy/net/acceptor.hpp"

namespace towline::net {

// Opens every TCP listener of the process, and knows which are open. It must outlive the Acceptors, which their users
// own.
class ListenerRegistry {
 public:
  struct Request {
    config::Bind bind;
    std::uint16_t port = 0;
    bool reuse_port = false;
    // The user's names for the address and port settings, for the advice in an error.
    std::string bind_option;
    std::string port_option;
  };

  explicit ListenerRegistry(event::Loop& loop) : loop_(loop) {}

  // Opens one listener. Returns null if the address is optional and this host does not have it.
  Result<std::unique_ptr<Acceptor>> open(const Request& request, Acceptor::Options options);
  // Opens a listener on each address in `listen`. Used for the gateway's port and the metrics port.
  Result<std::vector<std::unique_ptr<Acceptor>>> open_all(const config::ListenConfig& listen,
                                                          const Acceptor::Options& options);
  [[nodiscard]] bool contains(const Endpoint& at) const { return open_.contains(at); }

 private:
  friend class Acceptor;

  void remove(const Acceptor& acceptor);

  event::Loop& loop_;
  std::multimap<Endpoint, const Acceptor*> open_;
};

// Lists the acceptors' endpoints, for the log.
std::string endpoints_text(const std::vector<std::unique_ptr<Acceptor>>& acceptors);

}  // namespace towline::net
