#include "proxy/net/tcp/socket_windows.hpp"

#include <mstcpip.h>

#include <vector>

#include "proxy/net/movable.hpp"
#include "proxy/net/polled_socket_windows.hpp"
#include "proxy/net/sockaddr.hpp"
#include "proxy/net/tcp/congestion.hpp"
#include "proxy/net/tcp/keepalive.hpp"

namespace towline::net {
namespace {

using namespace std::chrono_literals;

// A write counts as in flight for at least this long, since not every Windows reports unacknowledged bytes.
constexpr Duration kAssumedDelivery = 250ms;
constexpr Duration kHalfClosedCheck = 2s;
constexpr int kWindowsKeepaliveProbes = 10;  // Windows fixes this count

struct Write {
  uv_write_t request{};
  std::vector<char> bytes;
};

// SIO_TCP_INITIAL_RTO, whose parameters mingw-w64 lacks. A lost SYN then costs a second, as on Linux, and a closed port
// half of one. For loopback, libuv replaces this with no repetition at all.
void repeat_syn_once(uv_tcp_t& tcp) {
  static constexpr DWORD kInitialRto = _WSAIOW(IOC_VENDOR, 17);
  struct {
    USHORT round_trip_ms = 1000;
    UCHAR retransmissions = 1;
  } parameters;
  DWORD returned = 0;
  WSAIoctl(tcp.socket, kInitialRto, &parameters, sizeof(parameters), nullptr, 0, &returned, nullptr, nullptr);
}

bool enable_option(uv_tcp_t& tcp, int level, int name) {
  const BOOL on = TRUE;
  return setsockopt(tcp.socket, level, name, reinterpret_cast<const char*>(&on), sizeof(on)) == 0;
}

// How many of the `written` bytes the peer has not acknowledged. Zero before Windows 10 1703, which does not tell.
std::uint64_t unacknowledged(const uv_tcp_t& tcp, std::uint64_t written) {
  DWORD version = 0;
  TCP_INFO_v0 info{};
  DWORD returned = 0;
  if (WSAIoctl(tcp.socket, SIO_TCP_INFO, &version, sizeof(version), &info, sizeof(info), &returned, nullptr, nullptr) !=
      0)
    return 0;
  const auto sent = info.BytesOut - std::min<std::uint64_t>(info.BytesRetrans, info.BytesOut);
  return written - std::min(sent, written) + info.BytesInFlight;
}

template <class T>
WindowsSocket* owner_of(const T* handle) {
  return static_cast<WindowsSocket*>(handle->data);
}

template <class Query>
Endpoint ask_endpoint(const uv_tcp_t& tcp, Query query) {
  SockAddr address;
  query(&tcp, address.get(), address.size_out());
  return address.endpoint();
}

}  // namespace

std::expected<event::Handle<uv_tcp_t>, Error> open_tcp(event::Loop& loop, int family) {
  int status = 0;
  auto tcp = event::make_handle<uv_tcp_t>(nullptr, status, [&](uv_tcp_t* handle) {
    return uv_tcp_init_ex(loop.uv(), handle, static_cast<unsigned>(family));
  });
  if (!tcp) return std::unexpected(Error::from_uv(status));
  if (family != AF_UNSPEC) enable_option(*tcp, SOL_SOCKET, SO_OOBINLINE);
  return tcp;
}

Endpoint local_endpoint(const uv_tcp_t& tcp) {
  return ask_endpoint(tcp, uv_tcp_getsockname);
}

Endpoint peer_endpoint(const uv_tcp_t& tcp) {
  return ask_endpoint(tcp, uv_tcp_getpeername);
}

std::expected<std::unique_ptr<Socket>, Error> Socket::connect(event::Loop& loop, const Endpoint& to, Retries retries) {
  auto tcp = open_tcp(loop, SockAddr(to).family());
  if (!tcp) return std::unexpected(tcp.error());
  if (retries == Retries::by_caller) repeat_syn_once(**tcp);
  auto socket = std::make_unique<WindowsSocket>(loop, std::move(*tcp));
  socket->reset_on_close(true);
  if (const auto error = socket->dial(to)) return std::unexpected(error);
  return socket;
}

Result<void> set_congestion(const std::string& setting) {
  if (setting == "auto" || setting == "system") return {};
  return problem("on Windows only the system chooses the congestion control", "Leave that setting out.");
}

bool Movable::available() {
  return false;
}

bool Socket::knows_unsent() {
  return false;
}

WindowsSocket::WindowsSocket(event::Loop& loop, event::Handle<uv_tcp_t> tcp)
    : loop_(loop), tcp_(std::move(tcp)), half_closed_(loop, [this] { check_half_closed(); }) {
  tcp_->data = this;
}

Error WindowsSocket::dial(const Endpoint& to) {
  dialled_port_ = to.port;
  auto request = std::make_unique<uv_connect_t>();
  const int status = uv_tcp_connect(request.get(), tcp_.get(), SockAddr(to).get(), [](uv_connect_t* done, int result) {
    const std::unique_ptr<uv_connect_t> owned(done);
    if (auto* self = owner_of(done->handle)) self->on_connected(result);
  });
  if (status == 0) std::ignore = request.release();
  return Error::from_uv(status);
}

void WindowsSocket::on_connected(int status) {
  // Dialling a free local port in the ephemeral range can connect a socket to itself.
  const auto local = status == 0 ? local_endpoint(*tcp_) : Endpoint();
  if (status == 0 && local.port == dialled_port_ && local == peer_endpoint(*tcp_)) status = UV_ECONNREFUSED;
  if (status == 0) establish();
  fail(Error::from_uv(status));
  notify();
}

void WindowsSocket::establish() {
  set_connected();
  readable_ = true;
  enable_option(*tcp_, IPPROTO_TCP, TCP_NODELAY);
  // uv_tcp_keepalive cannot set the interval.
  tcp_keepalive timing{
      .onoff = 1,
      .keepalivetime = Duration(kKeepaliveIdle).count(),
      .keepaliveinterval = Duration(kKeepaliveInterval).count() * kKeepaliveProbes / kWindowsKeepaliveProbes};
  DWORD returned = 0;
  WSAIoctl(tcp_->socket, SIO_KEEPALIVE_VALS, &timing, sizeof(timing), nullptr, 0, &returned, nullptr, nullptr);
}

void WindowsSocket::fail_with(Error error) {
  fail(error);
  readable_ = true;
}

IoResult WindowsSocket::read(std::span<char> buffer) {
  if (readable_) {
    const int count = recv(tcp_->socket, buffer.data(), static_cast<int>(buffer.size()), 0);
    if (count > 0) {
      // It waits at once, so that a reset shows even if the caller reads no more, as while a client is held.
      if (static_cast<std::size_t>(count) < buffer.size() && !error()) await_bytes();
      return {.status = IoResult::moved, .bytes = static_cast<std::size_t>(count)};
    }
    if (count < 0 && WSAGetLastError() != WSAEWOULDBLOCK) fail_with(winsock_error());
    if (count == 0) check_for_reset();  // under Wine, a reset behind the last bytes reads like an end
    if (count == 0 && !error()) {
      half_closed_.start(kHalfClosedCheck);
      return {.status = IoResult::ended};
    }
  }
  if (!error()) await_bytes();
  return {.status = error() ? IoResult::failed : IoResult::blocked};
}

void WindowsSocket::await_bytes() {
  readable_ = false;
  if (std::exchange(awaiting_, true)) return;
  // Given no buffer, libuv reports UV_ENOBUFS and leaves the bytes where they are.
  const int status = uv_read_start(
      event::as_stream(tcp_.get()), [](uv_handle_t*, std::size_t, uv_buf_t* buffer) { *buffer = {}; },
      [](uv_stream_t* stream, ssize_t result, const uv_buf_t*) {
        owner_of(stream)->on_readable(static_cast<int>(result));
      });
  if (status != 0) fail_with(Error::from_uv(status));
}

void WindowsSocket::on_readable(int status) {
  uv_read_stop(event::as_stream(tcp_.get()));
  awaiting_ = false;
  readable_ = true;
  if (status != UV_ENOBUFS && status != UV_EOF) fail(Error::from_uv(status));
  notify();
}

// Polls a half-closed socket. After a FIN no read can be left pending, so nothing else would report a reset or a failed
// keepalive.
void WindowsSocket::check_half_closed() {
  if (writing_ended_) return;
  check_for_reset();
  if (error()) {
    yield();
  } else {
    half_closed_.start(kHalfClosedCheck);
  }
}

void WindowsSocket::check_for_reset() {
  WSAPOLLFD query{.fd = tcp_->socket, .events = POLLRDNORM, .revents = 0};
  if (WSAPoll(&query, 1, 0) > 0 && (query.revents & POLLERR) != 0) fail_with(Error::from_uv(UV_ECONNRESET));
}

IoResult WindowsSocket::write(std::span<const char> bytes) {
  if (error()) return {.status = IoResult::failed};
  if (writing_) return {};
  last_write_ = loop_.now();
  // An overlapped write's bytes are reported only once it has completed, so a stream never ends with one pending.
  if (overlapped_bytes_ > 0) return {.status = IoResult::moved, .bytes = std::exchange(overlapped_bytes_, 0)};
  reset_on_close(true);
  const int count = send(tcp_->socket, bytes.data(), static_cast<int>(bytes.size()), 0);
  if (count > 0) {
    written_ += static_cast<std::size_t>(count);
    return {.status = IoResult::moved, .bytes = static_cast<std::size_t>(count)};
  }
  if (WSAGetLastError() == WSAEWOULDBLOCK) return write_later(bytes);
  fail_with(winsock_error());
  return {.status = IoResult::failed};
}

IoResult WindowsSocket::write_later(std::span<const char> bytes) {
  auto pending = std::make_unique<Write>();
  pending->bytes.assign(bytes.begin(), bytes.end());
  pending->request.data = pending.get();
  const auto buffer = uv_buf_init(pending->bytes.data(), static_cast<unsigned>(bytes.size()));
  const int status =
      uv_write(&pending->request, event::as_stream(tcp_.get()), &buffer, 1, [](uv_write_t* done, int result) {
        const std::unique_ptr<Write> owned(static_cast<Write*>(done->data));
        // libuv takes success to mean all bytes. Wine sometimes reports success for none, so the count is read.
        if (auto* self = owner_of(done->handle)) self->on_written(result, done->u.io.overlapped.InternalHigh);
      });
  if (status != 0) {
    fail_with(Error::from_uv(status));
    return {.status = IoResult::failed};
  }
  std::ignore = pending.release();
  writing_ = true;
  overlapped_bytes_ = bytes.size();
  return {};
}

void WindowsSocket::on_written(int status, std::size_t count) {
  writing_ = false;
  overlapped_bytes_ = count;
  written_ += count;
  if (status != 0) fail_with(Error::from_uv(status == UV_ECANCELED ? UV_ECONNRESET : status));
  notify();
}

void WindowsSocket::shutdown_write() {
  if (std::exchange(writing_ended_, true) || error()) return;
  if (shutdown(tcp_->socket, SD_SEND) != 0) fail_with(winsock_error());
}

std::size_t WindowsSocket::unsent() const {
  return overlapped_bytes_ + unacknowledged(*tcp_, written_) + (loop_.now() < last_write_ + kAssumedDelivery ? 1 : 0);
}

void WindowsSocket::apply_linger(bool reset) {
  const linger value{.l_onoff = static_cast<u_short>(reset), .l_linger = 0};
  setsockopt(tcp_->socket, SOL_SOCKET, SO_LINGER, reinterpret_cast<const char*>(&value), sizeof(value));
}

}  // namespace towline::net
