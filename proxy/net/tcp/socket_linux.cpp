#include "proxy/net/tcp/socket_linux.hpp"

#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "proxy/net/pipe_linux.hpp"
#include "proxy/net/socket_options_linux.hpp"
#include "proxy/net/tcp/congestion_linux.hpp"
#include "proxy/net/tcp/keepalive_linux.hpp"

namespace towline::net {
namespace {

constexpr unsigned kSpliceFlags = SPLICE_F_MOVE | SPLICE_F_NONBLOCK;

IoResult moved(ssize_t count) {
  return {.status = IoResult::moved, .bytes = static_cast<std::size_t>(count)};
}

// Dialling a free local port in the ephemeral range can connect a socket to itself.
bool connected_to_itself(int fd, std::uint16_t dialled_port) {
  const auto local = local_endpoint(fd);
  SockAddr peer;
  return local.port == dialled_port && getpeername(fd, peer.get(), peer.size_out()) == 0 && local == peer.endpoint();
}

}  // namespace

std::expected<os::Descriptor, Error> open_tcp(int family) {
  os::Descriptor fd(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd) return std::unexpected(os::last_error());
  set_option(fd.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(fd.get(), SOL_SOCKET, SO_OOBINLINE, 1);  // or an urgent byte would drop out of the stream
  congestion::prepare(fd.get());
  return fd;
}

std::expected<std::unique_ptr<Socket>, Error> Socket::connect(event::Loop& loop, const Endpoint& to,
                                                              Retries /*retries*/) {
  const SockAddr address(to);
  auto fd = open_tcp(address.family());
  if (!fd) return std::unexpected(fd.error());
  // Holds back the handshake's last packet. See LinuxSocket::release_ack().
  set_option(fd->get(), IPPROTO_TCP, TCP_QUICKACK, 0);
  if (::connect(fd->get(), address.get(), address.size()) != 0 && errno != EINPROGRESS && errno != EINTR) {
    return std::unexpected(os::last_error());
  }
  return LinuxSocket::adopt(loop, std::move(*fd), to.port);
}

std::expected<std::unique_ptr<Socket>, Error> LinuxSocket::adopt(event::Loop& loop, os::Descriptor fd,
                                                                 std::optional<std::uint16_t> dialled_port) {
  auto socket = std::make_unique<LinuxSocket>(loop, std::move(fd));
  if (dialled_port) {
    socket->state_ = {.dialled_port = *dialled_port, .setup = Setup::holds_ack};
    socket->reset_on_close(true);
    socket->check_later();
  } else {
    socket->state_ = {.readable = true, .writable = true};  // it has its listener's keepalive
    socket->set_connected();
  }
  if (const auto error = socket->start_watching(kEvents)) return std::unexpected(error);
  return socket;
}

bool Movable::available() {
  return true;
}

void LinuxSocket::leave_main_loop(Stay& /*stay*/) {
  start_keepalive();
  check_.cancel();
  pause_watching();
}

void LinuxSocket::leave_worker() {
  check_.cancel();
  stop_watching();
}

void LinuxSocket::rejoin_main_loop(event::Loop& loop) {
  resume_watching(loop, kEvents);
  check_later();
}

void LinuxSocket::on_events(std::uint32_t events) {
  if ((events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0) advance(state_.input, Input::closing);
  if ((events & EPOLLPRI) != 0) advance(state_.reads, Reads::after_urgent);
  if ((events & (EPOLLIN | EPOLLPRI | EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0) state_.readable = true;
  if ((events & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0) state_.writable = true;
  if ((events & EPOLLERR) != 0 && !error()) {
    const int code = get_option(fd(), SOL_SOCKET, SO_ERROR);
    // ECONNRESET and EPIPE imply a finished handshake, so a reply may be waiting. EPIPE means a reset after a FIN.
    if (code == ECONNRESET || code == EPIPE) set_connected();
    state_.fin_before_failure = code == EPIPE;
    if (code != 0) fail_with(code);
  }
  if ((events & (EPOLLRDHUP | EPOLLERR)) == EPOLLRDHUP && !error()) advance(state_.input, Input::fin_follows);
  release_ack();
  if (!connected() && !error() && state_.writable) finish_connect();
  notify();
}

void LinuxSocket::check_later() {
  if (!check_.queued()) loop().shared<PeerChecks>().add(check_);
}

void LinuxSocket::check_peer() {
  if (error()) return;
  start_keepalive();
  if (connected() && unsent() == 0) return;
  if (connected() && has_vanished(fd())) {
    fail_with(ETIMEDOUT);
    notify();
  } else {
    check_later();
  }
}

void LinuxSocket::start_keepalive() {
  release_ack();
  if (state_.setup != Setup::young) return;
  keep_alive(fd());
  state_.setup = Setup::kept_alive;
}

void LinuxSocket::finish_connect() {
  if (connected_to_itself(fd(), state_.dialled_port)) {
    fail_with(ECONNREFUSED);
  } else {
    set_connected();
    call_again();  // to release the ACK, if nothing is written at once
  }
}

// Completes the handshake, if the first bytes have not. It also ends the delaying of ACKs, which would stall a peer
// that uses Nagle's algorithm.
void LinuxSocket::release_ack() {
  if (!connected() || state_.setup != Setup::holds_ack) return;
  set_option(fd(), IPPROTO_TCP, TCP_QUICKACK, 1);
  state_.setup = Setup::young;
}

void LinuxSocket::fail_with(int code) {
  fail(Error::from_system(code == EPIPE || code == ENOTCONN ? ECONNRESET : code));
  state_.readable = true;
  advance(state_.input, Input::closing);
}

IoResult LinuxSocket::read(std::span<char> buffer) {
  if (!state_.readable) return {};
  const auto count = at_end() ? 0 : os::retry_interrupted([&] { return recv(fd(), buffer.data(), buffer.size(), 0); });
  if (count > 0) {
    // A short read has emptied the queue, unless it stopped at an urgent byte.
    if (static_cast<std::size_t>(count) < buffer.size() && state_.reads != Reads::after_urgent) {
      state_.readable = state_.input != Input::open;
      if (state_.input == Input::fin_follows) state_.input = Input::at_end;
    }
    return moved(count);
  }
  if (count < 0 && errno == EAGAIN && !error()) {
    state_.readable = false;
    return {};
  }
  if (count < 0) fail_with(errno);
  // Checks the stored error: once the kernel has reported a reset, the socket reads like one that ended cleanly.
  return {.status = error() && !state_.fin_before_failure ? IoResult::failed : IoResult::ended};
}

IoResult LinuxSocket::splice_into(int pipe, std::size_t limit) {
  const auto count = os::retry_interrupted([&] { return splice(fd(), nullptr, pipe, nullptr, limit, kSpliceFlags); });
  if (count > 0) return moved(count);
  if (count < 0 && errno == EAGAIN) {
    state_.readable = static_cast<bool>(error());  // the pipe was empty, so it is the socket that would block
  } else if (count < 0 && (errno == EINVAL || errno == ENOSYS || errno == EPERM || errno == ENOMEM)) {
    advance(state_.reads, Reads::copied);  // the connection still works
  } else if (count < 0) {
    fail_with(errno);
  }
  return {};
}

template <class Send>
IoResult LinuxSocket::send_with(Send send) {
  if (!error()) {
    if (!state_.writable) return {};
    reset_on_close(true);
    const auto count = os::retry_interrupted(send);
    if (count > 0) {
      release_ack();
      auto& left = state_.first_window_left;
      if (left > 0 && count >= left) congestion::choose_for_path(fd());
      left = static_cast<std::uint16_t>(std::max<ssize_t>(left - count, 0));
      check_later();
      return moved(count);
    }
    if (count < 0 && errno == EAGAIN) {
      state_.writable = false;
      return {};
    }
    fail_with(count < 0 ? errno : EIO);
  }
  state_.fin_before_failure = false;  // bytes are lost now, so the stream must not look as if it ended well
  return {.status = IoResult::failed};
}

IoResult LinuxSocket::write(std::span<const char> bytes) {
  const int flags = MSG_NOSIGNAL | (state_.output == Output::last_write ? MSG_MORE : 0);
  return send_with([&] { return send(fd(), bytes.data(), bytes.size(), flags); });
}

IoResult LinuxSocket::splice_from(Pipe& pipe, std::size_t limit) {
  return send_with([&] { return static_cast<LinuxPipe&>(pipe).splice_to(fd(), limit); });
}

void LinuxSocket::shutdown_write() {
  if (std::exchange(state_.output, Output::ended) == Output::ended || error()) return;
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
