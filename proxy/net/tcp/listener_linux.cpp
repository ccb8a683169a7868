#include <fmt/core.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <limits>

#include "proxy/net/socket_options_linux.hpp"
#include "proxy/net/tcp/congestion_linux.hpp"
#include "proxy/net/tcp/keepalive_linux.hpp"
#include "proxy/net/tcp/listener.hpp"
#include "proxy/net/tcp/socket_linux.hpp"

namespace towline::net {
namespace {

class LinuxListener final : public Listener, public event::FdWatcher {
 public:
  LinuxListener(event::Loop& loop, os::Descriptor fd, const IpAddress& bound, SocketCallbacks& callbacks)
      : FdWatcher(loop, std::move(fd)), bound_(bound), callbacks_(callbacks) {}

  std::expected<Client, Error> accept() override {
    SockAddr peer;
    os::Descriptor accepted(os::retry_interrupted(
        [&] { return accept4(fd(), peer.get(), peer.size_out(), SOCK_NONBLOCK | SOCK_CLOEXEC); }));
    if (!accepted) return std::unexpected(os::last_error());
    const auto dialled = bound_.is_any() ? local_endpoint(accepted.get()).address : bound_;
    auto socket = LinuxSocket::adopt(loop(), std::move(accepted), std::nullopt);
    if (!socket) return std::unexpected(socket.error());
    return Client{.socket = std::move(*socket), .peer = peer.endpoint(), .dialled = dialled};
  }

  void yield() override { call_again(); }

  bool share_port(bool shared) override { return exchange_reuse_port(fd(), shared); }

  [[nodiscard]] Endpoint endpoint() const override { return local_endpoint(fd()); }
  [[nodiscard]] std::optional<std::uint32_t> descriptor() const override { return fd(); }

 private:
  void on_events(std::uint32_t /*events*/) override { callbacks_.on_ready(); }

  IpAddress bound_;
  SocketCallbacks& callbacks_;
};

std::expected<std::unique_ptr<Listener>, Error> watch_listener(event::Loop& loop, os::Descriptor fd,
                                                               SocketCallbacks& callbacks) {
  const auto bound = local_endpoint(fd.get()).address;
  auto listener = std::make_unique<LinuxListener>(loop, std::move(fd), bound, callbacks);
  if (const auto error = listener->start_watching(EPOLLIN)) return std::unexpected(error);
  return listener;
}

}  // namespace

std::expected<std::unique_ptr<Listener>, Error> Listener::open(event::Loop& loop, const Endpoint& at, bool reuse_port,
                                                               SocketCallbacks& callbacks) {
  const SockAddr address(at);
  auto fd = open_tcp(address.family());
  if (!fd) return std::unexpected(fd.error());
  const int raw = fd->get();
  keep_alive(raw);
  const bool listening = set_option(raw, SOL_SOCKET, SO_REUSEADDR, 1) &&
                         (!reuse_port || set_option(raw, SOL_SOCKET, SO_REUSEPORT, 1)) &&
                         (at.address.is_v4() || set_option(raw, IPPROTO_IPV6, IPV6_V6ONLY, 1)) &&
                         bind(raw, address.get(), address.size()) == 0 &&
                         listen(raw, std::numeric_limits<int>::max()) == 0;  // capped by net.core.somaxconn
  if (!listening) return std::unexpected(os::last_error());
  return watch_listener(loop, std::move(*fd), callbacks);
}

std::expected<std::unique_ptr<Listener>, Error> Listener::inherit(event::Loop& loop, int descriptor, bool reuse_port,
                                                                  SocketCallbacks& callbacks) {
  set_option(descriptor, SOL_SOCKET, SO_REUSEPORT, reuse_port ? 1 : 0);
  congestion::prepare_inherited(descriptor);
  return watch_listener(loop, os::Descriptor(descriptor), callbacks);
}

bool Listener::can_share_ports() {
  return true;
}

std::string Listener::advice(Error error, const Endpoint& at, std::string_view bind) {
  if (error.kind() == Error::Kind::in_use) {
    return fmt::format(
        "Another program has this port (`ss -ltnp sport = :{}` names it). Stop it, or choose an "
        "address with {}.",
        at.port, bind);
  }
  if (error.kind() == Error::Kind::denied) {
    return "A port below 1024 needs root or CAP_NET_BIND_SERVICE. Grant that, or listen on a higher port, as in "
           "8443:443.";
  }
  return {};
}

}  // namespace towline::net
