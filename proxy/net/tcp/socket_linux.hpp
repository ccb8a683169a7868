#pragma once

#include <optional>

#include "proxy/event/poller_linux.hpp"
#include "proxy/net/fast_path.hpp"
#include "proxy/net/offload.hpp"
#include "proxy/net/saved_sockets.hpp"

namespace towline::net {

// Opens a non-blocking TCP socket with a relayed stream's options. Accepted sockets inherit them from the listener.
std::expected<os::Descriptor, Error> open_tcp(event::Loop& loop, int family);
void keep_alive(int fd);
bool set_option(int fd, int level, int name, int value);
// Sets SO_REUSEPORT, and returns what it was.
bool exchange_reuse_port(int fd, bool shared);
Endpoint local_endpoint(int fd);

// A Socket on edge-triggered epoll. It remembers readiness, to skip system calls that could only return EAGAIN.
class LinuxSocket final : public Socket, FastPath, Offloadable, public event::FdWatcher {
 public:
  // Wraps `fd` and starts to watch it. `dialled_port` is empty for an accepted socket.
  static std::expected<std::unique_ptr<Socket>, Error> adopt(event::Loop& loop, os::Descriptor fd,
                                                             std::optional<std::uint16_t> dialled_port);
  LinuxSocket(event::Loop& loop, os::Descriptor fd) : FdWatcher(loop, std::move(fd)) {}
  ~LinuxSocket() override { release_ack(); }

  IoResult read(std::span<char> buffer) override;
  IoResult write(std::span<const char> bytes) override;
  void shutdown_write() override;
  [[nodiscard]] bool at_end() const override { return at_end_; }
  void expect_end() override { end_follows_ = true; }
  [[nodiscard]] std::size_t unsent() const override;
  void limit_unsent(std::size_t bytes) override;
  void reserve_receive_window(std::size_t bytes) override;
  void yield() override { call_again(); }
  FastPath* fast_path() override { return this; }
  Offloadable* offloadable() override { return this; }
  bool save(std::vector<SavedSocket>& sockets) const override;
  Error restore(const SavedSocket& saved);

  bool claim_bulk_turn() override { return claim_or_queue(); }

  // False after an urgent byte: splice never gets past one, and reports EAGAIN or even an end there.
  [[nodiscard]] bool can_splice_into() const override { return readable_ && !urgent_ && !splice_refused_; }
  [[nodiscard]] bool can_splice_from() const override { return true; }
  IoResult splice_into(int pipe, std::size_t limit) override;
  IoResult splice_from(Pipe& pipe, std::size_t limit) override;

 private:
  void leave_main_loop(Offload& offload) override;
  Error join_pump_thread(event::Loop& loop) override;
  void leave_pump_thread() override { stop_watching(); }
  void rejoin_main_loop(event::Loop& loop) override;
  void on_events(std::uint32_t events) override;
  void on_long_lived() override;
  void on_watch_failed(Error error) override { fail(error); }
  void on_check() override;
  void apply_linger(bool reset) override;
  void finish_connect();
  void release_ack();
  void fail_with(int code);
  void record_sent(std::size_t count);
  template <class Call>
  IoResult send_with(Call call);

  std::uint16_t dialled_port_ = 0;
  std::uint16_t sent_before_check_ = 0;
  bool path_checked_ = false;  // Congestion::choose_for_path() has been called
  bool holds_ack_ = false;
  bool kept_alive_ = false;
  bool readable_ = false;
  bool writable_ = false;
  bool closing_ = false;  // a FIN or a failure follows the unread bytes
  bool fin_seen_ = false;
  bool at_end_ = false;
  bool end_follows_ = false;
  bool urgent_ = false;
  bool splice_refused_ = false;
  bool fin_before_failure_ = false;
  bool writing_ended_ = false;
};

}  // namespace towline::net
