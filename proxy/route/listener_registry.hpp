#pragma once

#include <map>
#include <vector>

#include "config/config.hpp"
#include "proxy/base/conversion.hpp"
#include "proxy/net/listen_address.hpp"
#include "proxy/net/udp/datagram_socket.hpp"
#include "proxy/os/exec.hpp"
#include "proxy/route/acceptor.hpp"

namespace towline::route {

// Whether a listener on `one` keeps another from opening on `other`: a specific and a wildcard address cannot share a
// port.
inline bool blocks(const Endpoint& one, const Endpoint& other) {
  return one.port == other.port && (one.address == other.address.wildcard() || other.address == one.address.wildcard());
}

// Opens every listener of the process, and knows which are open. It must outlive the Acceptors, which their users own.
class ListenerRegistry {
 public:
  struct Request {
    config::Bind bind;
    std::uint16_t port = 0;
    bool reuse_port = false;
    // The user's names for the address and port settings, for the advice in an error.
    std::string bind_option;
    std::string port_option;
    bool udp = false;
    // If set, a port that is taken is no error. It is skipped like an optional address, and the cause is put here.
    Error* skipped = nullptr;
  };

  explicit ListenerRegistry(event::Loop& loop) : loop_(loop) {}

  // Opens one listener. Returns null if the address is optional and this host does not have it.
  Result<std::unique_ptr<Acceptor>> open(const Request& request, Acceptor::Options options);
  // The same for UDP. The caller has the only strong reference.
  Result<std::shared_ptr<net::DatagramSocket>> open_udp(const Request& request,
                                                        net::DatagramSocket::Callbacks& callbacks);
  // Opens and closes a listener, to see whether that works.
  Result<void> try_open(const Request& request);
  // Opens a listener on each address in `listen`. Used for the gateway's port and the metrics port.
  Result<std::vector<std::unique_ptr<Acceptor>>> open_all(const config::ListenConfig& listen,
                                                          const Acceptor::Options& options);

  // Until end_inheritance(), open() takes these listeners instead of making new ones.
  void inherit(std::map<net::ListenAddress, std::uint32_t> listeners, os::InheritedDescriptors& descriptors);
  [[nodiscard]] bool inherits() const { return descriptors_ != nullptr; }
  // An upgrade cannot turn back, so until end_inheritance() a port that cannot be had is skipped. These say why.
  [[nodiscard]] const std::vector<Problem>& missed() const { return missed_; }
  // Closes the listeners that nobody has taken, and passes on the clients that waited at a listener which a new one has
  // replaced.
  void end_inheritance();

 private:
  friend class Acceptor;
  template <class>
  friend struct upgrade::Conversion;

  std::expected<std::unique_ptr<net::Listener>, Error> listen(const Endpoint& at, bool reuse_port, Acceptor& acceptor);
  net::DatagramSocket::Opened listen_udp(const Endpoint& at, bool reuse_port,
                                         net::DatagramSocket::Callbacks& callbacks);
  [[nodiscard]] std::vector<std::uint32_t> inherited_that_block(const Endpoint& at, bool udp) const;
  Result<void> on_failure(const Request& request, Error error);
  void remove(const Acceptor& acceptor);

  event::Loop& loop_;
  std::multimap<Endpoint, const Acceptor*> open_;
  std::map<Endpoint, std::weak_ptr<net::DatagramSocket>> open_udp_;
  std::map<net::ListenAddress, std::uint32_t> inherited_;
  std::vector<Problem> missed_;
  os::InheritedDescriptors* descriptors_ = nullptr;  // valid until end_inheritance()
  std::vector<std::pair<Endpoint, net::Listener::Client>>
      displaced_;  // from replaced listeners, each with what it dialled
};

// Lists the acceptors' endpoints, for the log.
std::string endpoints_text(const std::vector<std::unique_ptr<Acceptor>>& acceptors);

}  // namespace towline::route
