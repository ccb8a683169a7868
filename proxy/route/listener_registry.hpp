#pragma once

#include <map>
#include <vector>

#include "config/config.hpp"
#include "proxy/route/acceptor.hpp"
#include "proxy/net/saved_sockets.hpp"

namespace towline::net {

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
    std::uint16_t count = 1;  // only for try_for_upgrade(): the size of the range that starts at `port`
    // If set, a port that is taken is no error. It is skipped like an optional address, and the cause is put here.
    Error* skipped = nullptr;
  };

  explicit ListenerRegistry(event::Loop& loop) : loop_(loop) {}

  // Opens one listener. Returns null if the address is optional and this host does not have it.
  Result<std::unique_ptr<Acceptor>> open(const Request& request, Acceptor::Options options);
  // The same for UDP. The caller has the only strong reference.
  Result<std::shared_ptr<DatagramSocket>> open_udp(const Request& request, DatagramSocket::Callbacks& callbacks);
  // Opens and closes a listener, to see whether that works.
  Result<void> try_open(const Request& request);
  // Opens a listener on each address in `listen`. Used for the gateway's port and the metrics port.
  Result<std::vector<std::unique_ptr<Acceptor>>> open_all(const config::ListenConfig& listen,
                                                          const Acceptor::Options& options);

  // Whether the next program will be able to open these listeners, given that it inherits those that are open.
  Result<void> try_for_upgrade(const std::vector<Request>& requests);
  [[nodiscard]] std::vector<SavedListener> save() const;
  [[nodiscard]] std::vector<SavedListener> save_udp() const;
  // Until end_inheritance(), open() takes these listeners instead of making new ones.
  void inherit(const std::vector<SavedListener>& tcp, const std::vector<SavedListener>& udp,
               os::InheritedDescriptors& descriptors);
  [[nodiscard]] bool inherits() const { return descriptors_ != nullptr; }
  // An upgrade cannot turn back, so until end_inheritance() a port that cannot be had is skipped. These say why.
  [[nodiscard]] const std::vector<Problem>& missed() const { return missed_; }
  // Also passes on the clients that waited at a listener which a new one has replaced.
  void end_inheritance();

 private:
  friend class Acceptor;

  std::expected<std::unique_ptr<Listener>, Error> listen(const Endpoint& at, bool reuse_port, Acceptor& acceptor);
  DatagramSocket::Opened listen_udp(const Endpoint& at, bool reuse_port, DatagramSocket::Callbacks& callbacks);
  [[nodiscard]] bool has(const Endpoint& at, bool udp) const;
  Result<void> on_failure(const Request& request, Error error);
  [[nodiscard]] bool is_taken_by_another(const Request& request) const;
  Result<void> try_beside_own(Request request);
  void remove(const Acceptor& acceptor);

  event::Loop& loop_;
  std::multimap<Endpoint, const Acceptor*> open_;
  std::map<Endpoint, std::weak_ptr<DatagramSocket>> open_udp_;
  std::map<Endpoint, std::uint32_t> inherited_;
  std::map<Endpoint, std::uint32_t> inherited_udp_;
  std::vector<Problem> missed_;
  os::InheritedDescriptors* descriptors_ = nullptr;               // valid until end_inheritance()
  std::vector<std::pair<Endpoint, Listener::Client>> displaced_;  // from replaced listeners, each with what it dialled
};

// Lists the acceptors' endpoints, for the log.
std::string endpoints_text(const std::vector<std::unique_ptr<Acceptor>>& acceptors);

}  // namespace towline::net
