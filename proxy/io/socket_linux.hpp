#pragma once

#include "proxy/io/poller_linux.hpp"
#include "proxy/io/socket.hpp"

namespace towline::io {

// A non-blocking TCP socket with the options of a relayed stream. Accepted sockets inherit them from the listener.
std::expected<Descriptor, Error> open_tcp(int family);
bool set_option(int fd, int level, int name, int value);
config::Endpoint local_endpoint(int fd);

// Remembers what the edge-triggered events have said, so that it makes no call that could only find EAGAIN.
class LinuxSocket final : public Socket, public Watch {
 public:
  enum class Origin : std::uint8_t { accepted, dialled };

  static std::expected<std::unique_ptr<Socket>, Error> adopt(Loop& loop, Descriptor fd, Origin origin);
  LinuxSocket(Loop& loop, Descriptor fd) : Watch(loop, std::move(fd)) {}

  Transfer read(std::span<char> buffer) override;
  Transfer write(std::span<const char> bytes) override;
  void end_writing() override;
  [[nodiscard]] std::size_t unsent() const override;
  void yield() override { call_again(); }

  // splice stops for good at an urgent byte, where it reports EAGAIN or even an end.
  [[nodiscard]] bool can_splice_into() const override { return readable_ && !urgent_ && !splice_refused_; }
  [[nodiscard]] bool can_splice_from() const override { return true; }
  Transfer splice_into(int pipe, std::size_t most) override;
  Transfer splice_from(int pipe, std::size_t count) override;

 private:
  void on_events(std::uint32_t events) override;
  void apply_linger(bool reset) override;
  void finish_connect();
  void fail_with(int code);
  template <class Call>
  Transfer send_with(Call call);

  bool readable_ = false;
  bool writable_ = false;
  bool closing_ = false;  // a FIN or a failure waits behind the bytes
  bool urgent_ = false;
  bool splice_refused_ = false;
  bool fin_before_failure_ = false;
  bool writing_ended_ = false;
};

}  // namespace towline::io
