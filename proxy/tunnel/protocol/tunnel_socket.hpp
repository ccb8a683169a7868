#pragma once

#include "proxy/net/fast_path.hpp"
#include "proxy/net/remote_connect.hpp"
#include "proxy/tunnel/protocol/stream_loan.hpp"

namespace towline::tunnel {

// The net::Socket interface of a TunnelStream, so that holding clients, replay and the pump work the same with and
// without a tunnel.
class TunnelSocket final : public net::Socket, net::FastPath, net::Movable, net::RemoteConnect {
 public:
  explicit TunnelSocket(TunnelStream& stream) : stream_(&stream) {
    set_connected();
    reset_on_close(true);
  }
  ~TunnelSocket() override {
    if (stream_ != nullptr) stream_->close(resets());
  }

  net::IoResult read(std::span<char> buffer) override { return stream_ != nullptr ? stream_->read(buffer) : kFailed; }
  net::IoResult write(std::span<const char> bytes) override { return error() ? kFailed : stream_->write(bytes); }
  void shutdown_write() override {
    if (!error()) stream_->raise(Status::ended);
  }
  [[nodiscard]] std::size_t unsent() const override { return error() ? 0 : stream_->state_.unacknowledged(); }
  void yield() override {
    if (stream_ != nullptr) stream_->yield();
  }
  net::FastPath* fast_path() override { return this; }
  net::Movable* movable() override { return this; }
  net::RemoteConnect* remote_connect() override { return this; }
  void keep_until_closed(const std::shared_ptr<void>& permit) override {
    if (stream_ != nullptr) stream_->permit_ = permit;
  }
  [[nodiscard]] bool resets_in_order() const override { return true; }

  [[nodiscard]] net::ConnectState connect_state() const override { return connect_state_; }
  [[nodiscard]] std::string_view failure_reason() const override { return failure_reason_; }
  void report_connected() override {
    if (stream_ != nullptr) stream_->raise(Status::reached);
  }

  [[nodiscard]] bool can_splice_into() const override { return stream_ != nullptr && stream_->can_splice_into(); }
  [[nodiscard]] bool may_have_bulk() const override {
    return can_splice_into() || (stream_ != nullptr && stream_->link_encrypted());
  }
  std::size_t writable() override { return error() ? SIZE_MAX : stream_->writable(); }
  [[nodiscard]] bool can_splice_from() const override { return !error() && stream_->can_splice_from(); }
  net::IoResult splice_into(int pipe, std::size_t limit) override { return stream_->splice_into(pipe, limit); }
  net::IoResult splice_from(net::Pipe& pipe, std::size_t limit) override {
    return error() ? kFailed : stream_->splice_from(pipe, limit);
  }

 private:
  friend class TunnelStream;
  template <class>
  friend struct upgrade::Conversion;

  static constexpr net::IoResult kFailed{.status = net::IoResult::failed};

  [[nodiscard]] bool can_move() const override {
    return stream_ != nullptr && !stream_->queued.missed_tick && stream_->steady();
  }
  void leave_main_loop(net::Stay& stay) override { loan_ = stream_->owner_.lend(*stream_, stay); }
  Error join_worker(event::Loop& loop) override { return loan_->join_worker(loop); }
  void leave_worker() override { loan_->leave_worker(); }
  void rejoin_main_loop(event::Loop& loop) override { std::exchange(loan_, nullptr)->rejoin_main_loop(loop); }
  void apply_linger(bool /*reset*/) override {}

  TunnelStream* stream_;              // null only after a failure
  std::unique_ptr<StreamLoan> loan_;  // owns the stream while a worker has this socket
  std::string failure_reason_;
  net::ConnectState connect_state_ = net::ConnectState::connected;
};

}  // namespace towline::tunnel
