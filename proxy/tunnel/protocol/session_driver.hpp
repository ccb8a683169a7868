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
  std::string trouble;
  bool refused = false;  // the gateway will not have this agent
};

// The process at the other end: runs a Session on the loop, over whichever control link there is.
class Peer : protected Session::Owner, io::Observer {
 public:
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  virtual ~Peer() = default;

  [[nodiscard]] bool online() const { return session_ && session_->online(); }
  [[nodiscard]] std::size_t streams() const { return session_ ? session_->streams() : 0; }
  [[nodiscard]] Duration round_trip() const { return online() ? session_->round_trip() : Duration{0}; }
  // Resets every stream, and tells the other end.
  void say_goodbye(const Goodbye& goodbye);

 protected:
  // `label` starts each line of the log.
  Peer(io::Loop& loop, RetentionPool& pool, std::string label);

  // Resets the streams of the last session.
  void begin_session(const Session::Terms& terms);
  void end_session(const std::string& reason);
  // Takes the place of any other control link.
  void adopt(Wire wire);

  [[nodiscard]] io::Loop& loop() const { return loop_; }
  [[nodiscard]] Session* session() const { return session_.get(); }
  [[nodiscard]] const std::string& label() const { return label_; }
  void note(log::Level level, std::string what) final;
  void send(const Frame& frame) final;

 private:
  // Whenever online() has changed.
  virtual void on_change() {}
  virtual void on_goodbye(const Goodbye& /*goodbye*/) {}

  [[nodiscard]] Duration now() const final { return loop_.now(); }
  void flush() final;
  void settle_soon() final;
  void on_ready() final;
  void tick();
  void lose_link(const std::string& reason);
  void note_change(std::string_view reason);

  io::Loop& loop_;
  RetentionPool& pool_;
  std::string label_;
  log::Throttle link_log_;
  log::Throttle stream_log_;
  io::Timer timer_;
  Wire wire_;
  std::shared_ptr<Peer*> alive_ = std::make_shared<Peer*>(this);
  std::unique_ptr<Session> session_;
  bool was_online_ = false;
};

}  // namespace towline::tunnel
