#pragma once

#include <map>
#include <memory>

#include "proxy/tunnel/protocol/tunnel_stream.hpp"

namespace towline::tunnel {

// Owns a TunnelStream while a worker has its user. There the stream only relays and acknowledges bytes. For anything
// else, it goes back to its session. The steps are those of net::Movable.
class StreamLoan {
 public:
  using Node = std::map<StreamId, TunnelStream>::node_type;

  // Only for the main loop. It is gone if the session has ended.
  class Lender {
   public:
    virtual void send_status(const Status& status) = 0;
    virtual void take_back(Node stream) = 0;

   protected:
    ~Lender() = default;
  };

  StreamLoan(Node stream, net::Stay& stay, std::weak_ptr<Lender> lender);

  Error join_worker(event::Loop& loop);
  void leave_worker();
  // Afterwards the loan has no stream.
  void rejoin_main_loop(event::Loop& loop);

  // For the worker. `time` is the session's.
  void on_status(const Status& status, const Window::Time& time);
  void mark_pending() { stay_.defer(run_pending_); }
  void end() { stay_.end(); }
  [[nodiscard]] const Window::Time& time() const { return time_; }

 private:
  void run_pending();

  Node stream_;
  net::Stay& stay_;
  std::weak_ptr<Lender> lender_;
  Window::Time time_;
  event::Call run_pending_ = event::Call::to<&StreamLoan::run_pending>(this);
};

}  // namespace towline::tunnel
