#include <fmt/core.h>

#include "proxy/net/sockaddr.hpp"
#include "proxy/net/tcp/listener.hpp"
#include "proxy/net/tcp/socket_windows.hpp"

namespace towline::net {
namespace {

class WindowsListener final : public Listener {
 public:
  WindowsListener(event::Loop& loop, const Endpoint& at, SocketCallbacks& callbacks)
      : loop_(loop), at_(at), callbacks_(callbacks) {}

  Error listen() {
    const SockAddr address(at_);
    auto tcp = open_tcp(loop_, address.family());
    if (!tcp) return tcp.error();
    // SO_REUSEADDR would let any program take the port over. Only a specific address is bound exclusively: an exclusive
    // wildcard would lock out wslrelay, which puts the WSL guest's ports on localhost, or fail if wslrelay bound first.
    if (!at_.address.is_any()) enable_option(**tcp, SOL_SOCKET, SO_EXCLUSIVEADDRUSE);
    (*tcp)->data = this;
    int status = uv_tcp_bind(tcp->get(), address.get(), at_.address.is_v4() ? 0 : UV_TCP_IPV6ONLY);
    if (status == 0) status = uv_listen(event::as_stream(tcp->get()), SOMAXCONN, on_connection);
    if (status != 0) return Error::from_uv(status);
    tcp_ = std::move(*tcp);
    at_ = local_endpoint(*tcp_);
    waiting_ = 0;
    return {};
  }

  std::expected<Client, Error> accept() override {
    if (const auto error = tcp_ ? Error() : listen()) return std::unexpected(error);
    if (waiting_ == 0) {
      // libuv stops listening for good after it has failed to make a socket, so the next accept() opens a new listener.
      if (failure_) tcp_.reset();
      return std::unexpected(failure_ ? std::exchange(failure_, {}) : Error::would_block());
    }
    --waiting_;
    auto tcp = open_tcp(loop_, AF_UNSPEC);
    if (!tcp) return std::unexpected(tcp.error());
    if (const int status = uv_accept(event::as_stream(tcp_.get()), event::as_stream(tcp->get())); status != 0) {
      return std::unexpected(Error::from_uv(status));
    }
    const auto peer = peer_endpoint(**tcp);
    const auto dialled = local_endpoint(**tcp).address;
    auto socket = std::make_unique<WindowsSocket>(loop_, std::move(*tcp));
    socket->establish();
    return Client{.socket = std::move(socket), .peer = peer, .dialled = dialled};
  }

  void yield() override { loop_.call_next_iteration(again_); }
  [[nodiscard]] Endpoint endpoint() const override { return at_; }

 private:
  static void on_connection(uv_stream_t* stream, int status) {
    auto* self = static_cast<WindowsListener*>(stream->data);
    if (self == nullptr) return;
    if (status == 0) {
      ++self->waiting_;
    } else {
      self->failure_ = Error::from_uv(status);
    }
    self->callbacks_.on_ready();
  }

  void on_again() { callbacks_.on_ready(); }

  event::Loop& loop_;
  event::Call again_ = event::Call::to<&WindowsListener::on_again>(this);
  Endpoint at_;
  SocketCallbacks& callbacks_;
  event::Handle<uv_tcp_t> tcp_;
  unsigned waiting_ = 0;
  Error failure_;
};

}  // namespace

// Windows cannot share a port; route::RouteTable refuses `reuse_port` there.
std::expected<std::unique_ptr<Listener>, Error> Listener::open(event::Loop& loop, const Endpoint& at,
                                                               bool /*reuse_port*/, SocketCallbacks& callbacks) {
  auto listener = std::make_unique<WindowsListener>(loop, at, callbacks);
  if (const auto error = listener->listen()) return std::unexpected(error);
  return listener;
}

std::expected<std::unique_ptr<Listener>, Error> Listener::inherit(event::Loop& /*loop*/, int /*descriptor*/,
                                                                  bool /*reuse_port*/, SocketCallbacks& /*callbacks*/) {
  return std::unexpected(Error::aborted());
}

bool Listener::can_share_ports() {
  return false;
}

std::string Listener::advice(Error error, const Endpoint& at, std::string_view bind) {
  if (error.kind() == Error::Kind::in_use) {
    return fmt::format(
        "Another program has this port (error 10048). Stop it, or choose an address with {}.\n"
        "It may be a leftover portproxy rule. List those, and delete it as administrator:\n"
        "  netsh interface portproxy show all\n"
        "  netsh interface portproxy delete {} listenport={} listenaddress={}",
        bind, at.address.is_v4() ? "v4tov4" : "v6tov4", at.port, at.address.text());
  }
  if (error.kind() == Error::Kind::denied) {
    return fmt::format(
        "The port is probably in a range reserved by Hyper-V or WinNAT (error 10013), or another program has it "
        "exclusively. List the ranges:\n"
        "  netsh interface ipv4 show excludedportrange protocol=tcp\n"
        "If it is in one, keep it out of them for good, as administrator:\n"
        "  net stop winnat\n"
        "  netsh interface ipv4 add excludedportrange protocol=tcp startport={} numberofports=1\n"
        "  net start winnat",
        at.port);
  }
  return {};
}

}  // namespace towline::net
