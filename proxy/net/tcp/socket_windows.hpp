#pragma once

#include "proxy/event/handle.hpp"
#include "proxy/event/timer.hpp"
#include "proxy/net/socket.hpp"

namespace towline::net {

// Opens a TCP handle. With AF_UNSPEC the handle has no socket yet, as uv_tcp_open needs.
std::expected<event::Handle<uv_tcp_t>, Error> open_tcp(event::Loop& loop, int family);
Endpoint local_endpoint(const uv_tcp_t& tcp);
Endpoint peer_endpoint(const uv_tcp_t& tcp);

// A readiness-based Socket on top of libuv's completions. Bytes move by plain non-blocking calls. libuv's zero-length
// read says when there is something to read, and one overlapped write replaces a write that would block.
class WindowsSocket final : public Socket {
 public:
  WindowsSocket(event::Loop& loop, event::Handle<uv_tcp_t> tcp);

  Error dial(const Endpoint& to);
  void establish();

  IoResult read(std::span<char> buffer) override;
  IoResult write(std::span<const char> bytes) override;
  void shutdown_write() override;
  [[nodiscard]] std::size_t unsent() const override;
  void yield() override { loop_.call_next_iteration(again_); }

 private:
  void on_again() { notify(); }
  void apply_linger(bool reset) override;
  void on_connected(int status);
  void await_bytes();
  void on_readable(int status);
  IoResult write_later(std::span<const char> bytes);
  void on_written(int status, std::size_t count);
  void check_half_closed();
  void check_for_reset();
  void fail_with(Error error);

  event::Loop& loop_;
  event::Call again_ = event::Call::to<&WindowsSocket::on_again>(this);
  event::Handle<uv_tcp_t> tcp_;
  event::Timer half_closed_;
  Duration last_write_{0};
  std::uint64_t written_ = 0;
  std::size_t overlapped_bytes_ = 0;
  std::uint16_t dialled_port_ = 0;
  bool writing_ = false;
  bool readable_ = false;
  bool awaiting_ = false;
  bool writing_ended_ = false;
};

}  // namespace towline::net
