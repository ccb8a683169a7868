#pragma once

#include "proxy/event/throttle.hpp"
#include "proxy/tunnel/protocol/framed_link.hpp"
#include "proxy/tunnel/protocol/session.hpp"

namespace towline::tunnel {

struct PeerState {
  std::string name;
  bool is_gateway = false;
  bool connected = false;
  Duration round_trip{0};
  std::size_t streams = 0;
  std::string last_error;
  bool refused = false;      // the gateway has refused this agent as not enrolled
  bool same_cluster = true;  // of an agent: the target `agent` leads to it
};

// Runs the Session with one peer on the event loop: owns its control link and timer, and passes it frames.
class SessionDriver : protected Session::Callbacks, net::SocketCallbacks {
 public:
  SessionDriver(const SessionDriver&) = delete;
  SessionDriver& operator=(const SessionDriver&) = delete;
  virtual ~SessionDriver() = default;

  [[nodiscard]] bool online() const { return session_ && session_->online(); }
  [[nodiscard]] std::size_t streams() const { return session_ ? session_->streams() : 0; }
  [[nodiscard]] Duration round_trip() const { return online() ? session_->round_trip() : Duration{0}; }
  // Resets every stream, and tells the other end.
  void say_goodbye(const Goodbye& goodbye);
  // Tells the peer that this end is about to lose its links in an upgrade.
  void announce_upgrade();

 protected:
  // `label` starts each line of the log.
  SessionDriver(event::Loop& loop, PayloadPool& pool, std::string label);

  // Replaces the current session, whose streams are reset.
  void begin_session(std::unique_ptr<Session> session);
  void end_session(const std::string& reason);
  // Makes `framed` the session's control link, and closes any previous one.
  void adopt(FramedLink framed);

  [[nodiscard]] event::Loop& loop() const { return loop_; }
  [[nodiscard]] Session* current_session() const { return session_.get(); }
  [[nodiscard]] PayloadPool& pool() const { return pool_; }
  Session::Callbacks& session_callbacks() { return *this; }
  [[nodiscard]] const std::string& label() const { return label_; }
  void write_log(log::Level level, std::string what) final;
  void send(const Frame& frame) final;

 private:
  template <class>
  friend struct upgrade::Conversion;

  // Called when the control link is lost, goes silent or recovers from silence.
  virtual void on_change() {}
  virtual void on_goodbye(const Goodbye& /*goodbye*/) {}

  [[nodiscard]] Duration now() const final { return loop_.now(); }
  void flush() final;
  bool has_room() final;
  void defer_run_pending() final { loop_.defer(run_pending_); }
  void run_pending();
  void on_ready() final;
  void tick();
  void lose_link(const std::string& reason);
  void record_change(std::string_view reason);

  event::Loop& loop_;
  PayloadPool& pool_;
  std::string label_;
  log::Throttle link_log_;
  log::Throttle stream_log_;
  event::Timer timer_;
  FramedLink link_;
  event::Call run_pending_ = event::Call::to<&SessionDriver::run_pending>(this);
  std::unique_ptr<Session> session_;
  std::uint64_t arrivals_ = 0;
  int batches_left_ = 0;  // of Data frames, before other sockets get a turn
  bool was_online_ = false;
};

}  // namespace towline::tunnel
