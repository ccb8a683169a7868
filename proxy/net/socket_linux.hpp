#pragma once

#include <optional>

#include "proxy/event/poller_linux.hpp"
#include "proxy/net/socket.hpp"

namespace towline::io {

// A non-blocking TCP socket with the options of a relayed stream. Accepted sockets inherit them from the listener.
std::expected<Descriptor, Error> open_tcp(Loop& loop, int family);
void keep_alive(int fd);
bool set_option(int fd, int level, int name, int value);
config::Endpoint local_endpoint(int fd);

// Remembers what the edge-triggered events have said, so that it makes no call that could only find EAGAIN.
class LinuxSocket final : public Socket, public Watch {
 public:
  // Without a `dialled_port`, it has been accepted.
  static std::expected<std::unique_ptr<Socket>, Error> adopt(Loop& loop, Descriptor fd,
                                                             std::optional<std::uint16_t> dialled_port);
  LinuxSocket(Loop& loop, Descriptor fd) : Watch(loop, std::move(fd)) {}

  Transfer read(std::span<char> buffer) override;
  Transfer write(std::span<const char> bytes) override;
  void end_writing() override;
  [[nodiscard]] bool at_end() const override { return at_end_; }
  void expect_end() override { end_follows_ = true; }
  [[nodiscard]] std::size_t unsent() const override;
  void yield() override { call_again(); }
  bool claim_bulk_turn() override { return claim_or_queue(); }

  // splice stops for good at an urgent byte, where it reports EAGAIN or even an end.
  [[nodiscard]] bool can_splice_into() const override { return readable_ && !urgent_ && !splice_refused_; }
  [[nodiscard]] bool can_splice_from() const override { return true; }
  Transfer splice_into(int pipe, std::size_t most) override;
  Transfer splice_from(Pipe& pipe, std::size_t most) override;

 private:
  void on_events(std::uint32_t events) override;
  void on_lasting() override { keep_alive(fd()); }
  void apply_linger(bool reset) override;
  void finish_connect();
  void fail_with(int code);
  void note_sent(std::size_t count);
  template <class Call>
  Transfer send_with(Call call);

  std::uint16_t dialled_port_ = 0;
  std::uint16_t sent_unjudged_ = 0;
  bool judged_ = false;  // whether its path is a long one
  bool readable_ = false;
  bool writable_ = false;
  bool closing_ = false;  // a FIN or a failure waits behind the bytes
  bool fin_seen_ = false;
  bool at_end_ = false;
  bool end_follows_ = false;
  bool urgent_ = false;
  bool splice_refused_ = false;
  bool fin_before_failure_ = false;
  bool writing_ended_ = false;
};

}  // namespace towline::io
