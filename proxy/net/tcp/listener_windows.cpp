#include <fmt/core.h>

#include <algorithm>

#include "proxy/net/ip_tables_windows.hpp"
#include "proxy/net/polled_socket_windows.hpp"
#include "proxy/net/sockaddr.hpp"
#include "proxy/net/tcp/listener.hpp"
#include "proxy/net/tcp/socket_windows.hpp"

// libuv's own listener keeps 32 sockets ready, which a range has for each port. So this accepts by itself, and libuv
// only polls.
namespace towline::net {
namespace {

// SOMAXCONN_HINT(65535), which mingw-w64 lacks. SOMAXCONN itself is a few hundred, past which clients are refused.
constexpr int kBacklog = -65535;

// Windows lets a wildcard listen beside another program's listener on one address, which then keeps that address's
// clients. WSL does that on loopback, and leads to the same guest.
std::vector<win32::BoundSocket> rival_listeners() {
  auto sockets = win32::bound_sockets(false);
  std::erase_if(sockets, [](const win32::BoundSocket& each) {
    return each.process == GetCurrentProcessId() || each.at.address.is_any() || each.at.address.is_loopback();
  });
  return sockets;
}

std::optional<Endpoint> rival_of(const Endpoint& at, std::span<const win32::BoundSocket> rivals) {
  const auto found = std::ranges::find_if(rivals, [&](const win32::BoundSocket& each) {
    return each.at.port == at.port && each.at.address.wildcard() == at.address;
  });
  return found == rivals.end() ? std::nullopt : std::optional(found->at);
}

// Reads the system's table once for all the listeners that one callback opens.
class Rivals {
 public:
  explicit Rivals(event::Loop& loop) : loop_(loop) {}

  bool has(const Endpoint& at) {
    if (std::exchange(read_at_, loop_.now()) != loop_.now()) sockets_ = rival_listeners();
    return rival_of(at, sockets_).has_value();
  }

 private:
  event::Loop& loop_;
  std::optional<Duration> read_at_;
  std::vector<win32::BoundSocket> sockets_;
};

class WindowsListener final : public Listener {
 public:
  WindowsListener(event::Loop& loop, const Endpoint& at, SocketCallbacks& callbacks)
      : loop_(loop), at_(at), callbacks_(callbacks), socket_(at.address, SOCK_STREAM) {}

  Error listen() {
    SockAddr address(at_);
    // SO_REUSEADDR would let any program take the port over. Only a specific address is bound exclusively: an exclusive
    // wildcard would lock out wslrelay, which puts the WSL guest's ports on localhost, or fail if wslrelay bound first.
    const bool listening = socket_ && socket_.set(SOL_SOCKET, SO_OOBINLINE, 1) &&
                           (at_.address.is_any() || socket_.set(SOL_SOCKET, SO_EXCLUSIVEADDRUSE, 1)) &&
                           (at_.address.is_v4() || socket_.set(IPPROTO_IPV6, IPV6_V6ONLY, 1)) &&
                           bind(socket_.get(), address.get(), address.size()) == 0 &&
                           ::listen(socket_.get(), kBacklog) == 0 &&
                           getsockname(socket_.get(), address.get(), address.size_out()) == 0;
    if (!listening) return winsock_error();
    at_ = address.endpoint();
    return socket_.watch(loop_, this, on_poll);
  }

  std::expected<Client, Error> accept() override {
    SockAddr peer;
    SOCKET accepted = kNoSocket;
    do {  // that error is of a client that has left
      accepted = ::accept(socket_.get(), peer.get(), peer.size_out());
    } while (accepted == kNoSocket && WSAGetLastError() == WSAECONNRESET);
    if (accepted == kNoSocket) {
      if (WSAGetLastError() != WSAEWOULDBLOCK) return std::unexpected(winsock_error());
      const auto error = socket_.watch(loop_, this, on_poll);
      return std::unexpected(error ? error : Error::would_block());
    }
    auto tcp = open_tcp(loop_, AF_UNSPEC);
    if (const auto error = tcp ? Error::from_uv(uv_tcp_open(tcp->get(), accepted)) : tcp.error()) {
      closesocket(accepted);
      return std::unexpected(error);
    }
    const auto dialled = local_endpoint(**tcp).address;
    auto socket = std::make_unique<WindowsSocket>(loop_, std::move(*tcp));
    socket->establish();
    return Client{.socket = std::move(socket), .peer = peer.endpoint(), .dialled = dialled};
  }

  void yield() override { loop_.call_next_iteration(again_); }
  [[nodiscard]] Endpoint endpoint() const override { return at_; }

 private:
  // It stops polling until the queue is empty, or a relay that is full would spin.
  static void on_poll(uv_poll_t* poll, int /*status*/, int /*events*/) {
    auto* self = static_cast<WindowsListener*>(poll->data);
    if (self == nullptr) return;
    uv_poll_stop(poll);
    self->callbacks_.on_ready();
  }

  void on_again() { callbacks_.on_ready(); }

  event::Loop& loop_;
  event::Call again_ = event::Call::to<&WindowsListener::on_again>(this);
  Endpoint at_;
  SocketCallbacks& callbacks_;
  PolledSocket socket_;
};

}  // namespace

// Windows cannot share a port; route::RouteTable refuses `reuse_port` there.
std::expected<std::unique_ptr<Listener>, Error> Listener::open(event::Loop& loop, const Endpoint& at,
                                                               bool /*reuse_port*/, SocketCallbacks& callbacks) {
  if (at.address.is_any() && loop.shared<Rivals>().has(at)) return std::unexpected(Error::in_use());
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
    const auto taken = rival_of(at, rival_listeners()).value_or(at);
    return fmt::format(
        "Another program has this port, at {} (error 10048). Stop it, or choose an address with {}.\n"
        "It may be a leftover portproxy rule. List those, and delete it as administrator:\n"
        "  netsh interface portproxy show all\n"
        "  netsh interface portproxy delete {} listenport={} listenaddress={}",
        taken.text(), bind, at.address.is_v4() ? "v4tov4" : "v6tov4", at.port, taken.address.text());
  }
  if (error.kind() == Error::Kind::denied) {
    // To stop WinNAT would free the range at once, but can cut WSL's network until Windows restarts.
    return "The port is probably in a range reserved by Hyper-V or WinNAT (error 10013), or another program has it "
           "exclusively. List the ranges:\n"
           "  netsh interface ipv4 show excludedportrange protocol=tcp\n"
           "They are taken from the dynamic ports. Put those back at Windows' default, as administrator, and restart "
           "Windows:\n"
           "  netsh interface ipv4 set dynamicport tcp start=49152 num=16384\n"
           "  netsh interface ipv6 set dynamicport tcp start=49152 num=16384\n"
           "If your port is itself above 49151, choose a lower one.";
  }
  return {};
}

}  // namespace towline::net
