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
    // How the user spells the settings that gave the address and the port, for an error's fix.
    std::string bind_option;
    std::string port_option;
  };

  explicit ListenerRegistry(event::Loop& loop) : loop_(loop) {}

  // Null for an optional address that this host cannot have.
  Result<std::unique_ptr<Acceptor>> open(const Request& request, Acceptor::Options options);
  // One for each address of the gateway's port, or of the metrics'.
  Result<std::vector<std::unique_ptr<Acceptor>>> open_all(const config::ListenConfig& listen,
                                                          const Acceptor::Options& options);
  [[nodiscard]] bool contains(const Endpoint& at) const { return open_.contains(at); }

 private:
  friend class Acceptor;

  void remove(const Acceptor& acceptor);

  event::Loop& loop_;
  std::multimap<Endpoint, const Acceptor*> open_;
};

// Where they listen, for the log.
std::string endpoints_text(const std::vector<std::unique_ptr<Acceptor>>& acceptors);

}  // namespace towline::net
