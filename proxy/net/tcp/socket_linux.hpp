#pragma once

#include <algorithm>
#include <optional>

#include "proxy/base/conversion.hpp"
#include "proxy/event/poller_linux.hpp"
#include "proxy/net/fast_path.hpp"
#include "proxy/net/movable.hpp"

namespace towline::net {

// Opens a non-blocking TCP socket with a relayed stream's options. Accepted sockets inherit them from the listener.
std::expected<os::Descriptor, Error> open_tcp(int family);

// A Socket on edge-triggered epoll. It remembers readiness, to skip system calls that could only return EAGAIN.
class LinuxSocket final : public Socket, FastPath, Movable, public event::FdWatcher {
 public:
  // Wraps `fd` and starts to watch it. `dialled_port` is empty for an accepted socket.
  static std::expected<std::unique_ptr<Socket>, Error> adopt(event::Loop& loop, os::Descriptor fd,
                                                             std::optional<std::uint16_t> dialled_port);
  LinuxSocket(event::Loop& loop, os::Descriptor fd) : FdWatcher(loop, std::move(fd)) {}
  ~LinuxSocket() override { release_ack(); }

  IoResult read(std::span<char> buffer) override;
  IoResult write(std::span<const char> bytes) override;
  void shutdown_write() override;
  [[nodiscard]] bool at_end() const override { return state_.input == Input::at_end; }
  void expect_end() override { advance(state_.output, Output::last_write); }
  [[nodiscard]] std::size_t unsent() const override;
  void limit_unsent(std::size_t bytes) override;
  void reserve_receive_window(std::size_t bytes) override;
  void yield() override { call_again(); }
  FastPath* fast_path() override { return this; }
  Movable* movable() override { return this; }

  [[nodiscard]] bool can_splice_into() const override { return state_.readable && state_.reads == Reads::may_splice; }
  [[nodiscard]] bool can_splice_from() const override { return true; }
  IoResult splice_into(int pipe, std::size_t limit) override;
  IoResult splice_from(Pipe& pipe, std::size_t limit) override;

 private:
  template <class>
  friend struct upgrade::Conversion;

  static constexpr std::uint32_t kEvents = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLPRI;
  // All algorithms of congestion control send this much alike, so a shorter stream skips the system calls that choose.
  static constexpr std::uint16_t kFirstWindow = 8192;

  // Each of these four only ever moves down its list.
  enum class Setup : std::uint8_t {
    holds_ack,  // the handshake's last packet waits, so that the first bytes can carry it
    young,      // it has no keepalive yet, which a short connection never needs
    kept_alive,
  };
  enum class Input : std::uint8_t {
    open,
    closing,      // a FIN or a failure follows the unread bytes
    fin_follows,  // it is a FIN
    at_end,       // and every byte before it has been read
  };
  enum class Output : std::uint8_t {
    open,
    last_write,  // the FIN follows at once, so it can share a packet
    ended,
  };
  enum class Reads : std::uint8_t {
    may_splice,
    copied,        // splice is refused, by a sandbox for example
    after_urgent,  // splice never gets past an urgent byte, and a read that stops at one is short
  };

  struct State {
    std::uint16_t dialled_port = 0;
    std::uint16_t first_window_left = kFirstWindow;
    Setup setup = Setup::kept_alive;
    Input input = Input::open;
    Output output = Output::open;
    Reads reads = Reads::may_splice;
    bool readable = false;
    bool writable = false;
    bool fin_before_failure = false;
  };

  template <class Stage>
  static void advance(Stage& stage, Stage at_least) {
    stage = std::max(stage, at_least);
  }

  void leave_main_loop(Stay& stay) override;
  Error join_worker(event::Loop& loop) override { return start_watching_on(loop, kEvents); }
  void leave_worker() override;
  void rejoin_main_loop(event::Loop& loop) override;
  void on_events(std::uint32_t events) override;
  void apply_linger(bool reset) override;
  void check_later();
  void check_peer();
  void start_keepalive();
  void finish_connect();
  void release_ack();
  void fail_with(int code);
  template <class Send>
  IoResult send_with(Send send);

  State state_;
  event::Call check_ = event::Call::to<&LinuxSocket::check_peer>(this);
};

}  // namespace towline::net
