#include "proxy/net/tcp/socket_linux.hpp"

#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>

#include "proxy/net/pipe_linux.hpp"
#include "proxy/net/sockaddr.hpp"

namespace towline::net {
namespace {

constexpr std::uint32_t kSocketEvents = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLPRI;
constexpr unsigned kSpliceFlags = SPLICE_F_MOVE | SPLICE_F_NONBLOCK;
constexpr std::size_t kFirstWindow = 8192;
constexpr int kTcpRtoMaxMs = 44;  // the option TCP_RTO_MAX_MS, of Linux 6.15
constexpr int kMaxProbeIntervalMs = 15000;

IoResult moved(ssize_t count) {
  return {.status = IoResult::moved, .bytes = static_cast<std::size_t>(count)};
}

// Whether the peer has been silent for nearly as long as keepalive allows, although it was asked to answer. A live peer
// whose window is closed answers every probe, however long ago the last one was.
bool has_vanished(const tcp_info& info) {
  constexpr std::chrono::milliseconds kLimit = kKeepaliveIdle + ((kKeepaliveProbes - 1) * kKeepaliveInterval);
  const bool resent_in_vain = info.tcpi_retransmits > 1 && info.tcpi_last_data_sent < info.tcpi_last_ack_recv;
  const auto silence = std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv);
  return silence >= kLimit.count() && (resent_in_vain || info.tcpi_probes > 1);
}

// Dialling a free local port in the ephemeral range can connect a socket to itself.
bool connected_to_itself(int fd, std::uint16_t dialled_port) {
  const auto local = local_endpoint(fd);
  SockAddr peer;
  return local.port == dialled_port && getpeername(fd, peer.get(), peer.size_out()) == 0 && local == peer.endpoint();
}

}  // namespace

bool set_option(int fd, int level, int name, int value) {
  return setsockopt(fd, level, name, &value, sizeof(value)) == 0;
}

bool exchange_reuse_port(int fd, bool shared) {
  int before = 0;
  socklen_t size = sizeof before;
  getsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &before, &size);
  set_option(fd, SOL_SOCKET, SO_REUSEPORT, shared ? 1 : 0);
  return before != 0;
}

Endpoint local_endpoint(int fd) {
  SockAddr local;
  getsockname(fd, local.get(), local.size_out());
  return local.endpoint();
}

void keep_alive(int fd) {
  set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, kKeepaliveIdle.count());
  set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, kKeepaliveInterval.count());
  set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, kKeepaliveProbes);
}

std::expected<os::Descriptor, Error> open_tcp(event::Loop& loop, int family) {
  os::Descriptor fd(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd) return std::unexpected(os::last_error());
  set_option(fd.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(fd.get(), SOL_SOCKET, SO_OOBINLINE, 1);  // or an urgent byte would drop out of the stream
  event::EpollPoller::of(loop).congestion().prepare(fd.get());
  return fd;
}

std::expected<std::unique_ptr<Socket>, Error> Socket::connect(event::Loop& loop, const Endpoint& to,
                                                              Retries /*retries*/) {
  const SockAddr address(to);
  auto fd = open_tcp(loop, address.family());
  if (!fd) return std::unexpected(fd.error());
  // Holds back the handshake's last packet, so that the first bytes can carry it. See LinuxSocket::release_ack().
  set_option(fd->get(), IPPROTO_TCP, TCP_QUICKACK, 0);
  if (::connect(fd->get(), address.get(), address.size()) != 0 && errno != EINPROGRESS && errno != EINTR) {
    return std::unexpected(os::last_error());
  }
  return LinuxSocket::adopt(loop, std::move(*fd), to.port);
}

std::expected<std::unique_ptr<Socket>, Error> LinuxSocket::adopt(event::Loop& loop, os::Descriptor fd,
                                                                 std::optional<std::uint16_t> dialled_port) {
  auto socket = std::make_unique<LinuxSocket>(loop, std::move(fd));
  if (!dialled_port) {
    socket->set_connected();
    socket->readable_ = socket->writable_ = true;
    socket->kept_alive_ = true;  // as its listener is
  } else {
    socket->dialled_port_ = *dialled_port;
    socket->holds_ack_ = true;
    socket->reset_on_close(true);
  }
  if (const auto error = socket->start_watching(kSocketEvents)) {
    return std::unexpected(error);
  }
  if (dialled_port) socket->call_if_long_lived();
  return socket;
}

bool LinuxSocket::save(std::vector<SavedSocket>& sockets) const {
  sockets.push_back({.id = id(),
                     .descriptor = static_cast<std::uint32_t>(fd()),
                     .error = static_cast<std::uint16_t>(-error().uv_code()),
                     .dialled_port = dialled_port_,
                     .connected = connected(),
                     .resets = resets(),
                     .writing_ended = writing_ended_,
                     .fin_before_failure = fin_before_failure_,
                     .urgent = urgent_,
                     .path_checked = path_checked_,
                     .kept_alive = kept_alive_});
  return true;
}

// Readiness is not carried: epoll reports it anew for a socket that is added.
Error LinuxSocket::restore(const SavedSocket& saved) {
  if (saved.connected) set_connected();
  if (saved.error != 0) fail_with(saved.error);
  record_resets(saved.resets);
  dialled_port_ = saved.dialled_port;
  holds_ack_ = dialled_port_ != 0;
  writing_ended_ = saved.writing_ended;
  fin_before_failure_ = saved.fin_before_failure;
  urgent_ = saved.urgent;
  path_checked_ = saved.path_checked;
  kept_alive_ = saved.kept_alive;
  if (const auto error = start_watching(kSocketEvents)) return error;
  if (!kept_alive_) call_if_long_lived();
  check_later();
  return {};
}

std::unique_ptr<Socket> restore_socket(event::Loop& loop, const SavedSocket& saved,
                                       os::InheritedDescriptors& descriptors) {
  os::Descriptor fd(descriptors.take(saved.descriptor));
  if (!fd) return nullptr;
  auto socket = std::make_unique<LinuxSocket>(loop, std::move(fd));
  if (socket->restore(saved)) return nullptr;
  return socket;
}

void LinuxSocket::leave_main_loop(Offload& /*offload*/) {
  if (!kept_alive_) on_long_lived();
  pause_watching();
}

Error LinuxSocket::join_pump_thread(event::Loop& loop) {
  return start_watching_on(loop, kSocketEvents);
}

void LinuxSocket::rejoin_main_loop(event::Loop& loop) {
  resume_watching(loop, kSocketEvents);
  check_later();
}

void LinuxSocket::on_long_lived() {
  keep_alive(fd());
  kept_alive_ = true;
}

void LinuxSocket::on_events(std::uint32_t events) {
  if ((events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0) closing_ = true;
  if ((events & EPOLLPRI) != 0) urgent_ = true;
  if ((events & (EPOLLIN | EPOLLPRI | EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0) readable_ = true;
  if ((events & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0) writable_ = true;
  if ((events & EPOLLERR) != 0 && !error()) {
    int code = 0;
    socklen_t size = sizeof(code);
    getsockopt(fd(), SOL_SOCKET, SO_ERROR, &code, &size);
    // ECONNRESET and EPIPE imply a finished handshake, so a reply may be waiting. EPIPE means a reset after a FIN.
    if (code == ECONNRESET || code == EPIPE) set_connected();
    fin_before_failure_ = code == EPIPE;
    if (code != 0) fail_with(code);
  }
  if ((events & (EPOLLRDHUP | EPOLLERR)) == EPOLLRDHUP && !error()) fin_seen_ = true;
  release_ack();
  if (!connected() && !error() && writable_) finish_connect();
  notify();
}

// Keepalive does not run while bytes are unacknowledged, and TCP alone would resend them for a quarter of an hour.
void LinuxSocket::on_check() {
  tcp_info info{};
  socklen_t size = sizeof(info);
  if (error() || unsent() == 0 || getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return;
  if (has_vanished(info)) {
    fail_with(ETIMEDOUT);
    notify();
    return;
  }
  // Otherwise the probes of a closed window are soon two minutes apart.
  if (info.tcpi_backoff > 0) set_option(fd(), IPPROTO_TCP, kTcpRtoMaxMs, kMaxProbeIntervalMs);
  check_later();
}

void LinuxSocket::finish_connect() {
  if (connected_to_itself(fd(), dialled_port_)) {
    fail_with(ECONNREFUSED);
  } else {
    set_connected();
    call_again();  // to release the ACK, if nothing is written at once
  }
}

// Completes the handshake, if the first bytes have not. It also ends the delaying of ACKs, which would stall a peer
// that uses Nagle's algorithm.
void LinuxSocket::release_ack() {
  if (connected() && std::exchange(holds_ack_, false)) set_option(fd(), IPPROTO_TCP, TCP_QUICKACK, 1);
}

void LinuxSocket::fail_with(int code) {
  fail(Error::from_system(code == EPIPE || code == ENOTCONN ? ECONNRESET : code));
  readable_ = closing_ = true;
}

IoResult LinuxSocket::read(std::span<char> buffer) {
  if (!readable_) return {};
  const auto count = at_end_ ? 0 : os::retry_interrupted([&] { return recv(fd(), buffer.data(), buffer.size(), 0); });
  if (count > 0) {
    // A short read has emptied the queue, unless it stopped at an urgent byte.
    if (static_cast<std::size_t>(count) < buffer.size() && !urgent_) {
      readable_ = closing_;
      at_end_ = fin_seen_;
    }
    return moved(count);
  }
  if (count < 0 && errno == EAGAIN && !error()) {
    readable_ = false;
    return {};
  }
  if (count < 0) fail_with(errno);
  // Checks the stored error: once the kernel has reported a reset, the socket reads like one that ended cleanly.
  return {.status = error() && !fin_before_failure_ ? IoResult::failed : IoResult::ended};
}

IoResult LinuxSocket::splice_into(int pipe, std::size_t limit) {
  const auto count = os::retry_interrupted([&] { return splice(fd(), nullptr, pipe, nullptr, limit, kSpliceFlags); });
  if (count > 0) return moved(count);
  if (count < 0 && errno == EAGAIN) {
    readable_ = static_cast<bool>(error());  // the pipe was empty, so it is the socket that would block
  } else if (count < 0 && (errno == EINVAL || errno == ENOSYS || errno == EPERM || errno == ENOMEM)) {
    splice_refused_ = true;  // splice is refused, by a sandbox for example; the connection still works
  } else if (count < 0) {
    fail_with(errno);
  }
  return {};
}

// Chooses the congestion control once kFirstWindow bytes have been sent. All algorithms send the first window alike, so
// short streams skip the system calls.
void LinuxSocket::record_sent(std::size_t count) {
  if (path_checked_) return;
  path_checked_ = sent_before_check_ + count >= kFirstWindow;
  if (path_checked_) {
    poller().congestion().choose_for_path(fd());
  } else {
    sent_before_check_ = static_cast<std::uint16_t>(sent_before_check_ + count);
  }
}

template <class Call>
IoResult LinuxSocket::send_with(Call call) {
  if (!error()) {
    if (!writable_) return {};
    reset_on_close(true);
    const auto count = os::retry_interrupted(call);
    if (count > 0) {
      release_ack();
      record_sent(static_cast<std::size_t>(count));
      check_later();
      return moved(count);
    }
    if (count < 0 && errno == EAGAIN) {
      writable_ = false;
      return {};
    }
    fail_with(count < 0 ? errno : EIO);
  }
  fin_before_failure_ = false;  // bytes are lost now, so the stream must not look as if it ended well
  return {.status = IoResult::failed};
}

IoResult LinuxSocket::write(std::span<const char> bytes) {
  return send_with(
      [&] { return send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL | (end_follows_ ? MSG_MORE : 0)); });
}

IoResult LinuxSocket::splice_from(Pipe& pipe, std::size_t limit) {
  return send_with([&] { return static_cast<LinuxPipe&>(pipe).splice_to(fd(), limit); });
}

void LinuxSocket::shutdown_write() {
  if (std::exchange(writing_ended_, true) || error()) return;
  if (shutdown(fd(), SHUT_WR) != 0) fail_with(errno);
  check_later();
}

std::size_t LinuxSocket::unsent() const {
  int count = 0;
  return ioctl(fd(), SIOCOUTQ, &count) == 0 ? static_cast<std::size_t>(count) : 0;
}

void LinuxSocket::limit_unsent(std::size_t bytes) {
  set_option(fd(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, static_cast<int>(bytes));
}

// Linux grows the receive buffer to hold the low-water mark, and leaves it so. SO_RCVBUF would end its own tuning, and
// has a small limit without privilege.
void LinuxSocket::reserve_receive_window(std::size_t bytes) {
  for (const int mark : {static_cast<int>(bytes), 1}) set_option(fd(), SOL_SOCKET, SO_RCVLOWAT, mark);
}

bool Socket::knows_unsent() {
  return true;
}

void LinuxSocket::apply_linger(bool reset) {
  const linger value{.l_onoff = reset ? 1 : 0, .l_linger = 0};
  setsockopt(fd(), SOL_SOCKET, SO_LINGER, &value, sizeof(value));
}

}  // namespace towline::net
