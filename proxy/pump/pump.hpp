#pragma once

#include <cstdint>
#include <span>

#include "proxy/event/timer.hpp"
#include "proxy/pump/flow.hpp"

namespace towline::pump {

enum class CloseReason : std::uint8_t { clean, client_failed, target_failed, idle, no_memory };

struct SavedPump {
  static auto fields(auto& r) { return std::tie(r.upstream, r.downstream, r.last_progress); }

  SavedFlow upstream;
  SavedFlow downstream;
  Duration last_progress{0};
};

// Relays between two sockets until both directions have ended, or until one socket has failed and the other has
// received all that could be saved. The owner closes the sockets: cleanly after CloseReason::clean, otherwise with a
// reset.
class Pump final : net::SocketCallbacks {
 public:
  class Callbacks {
   public:
    // Called when the pump has finished with the sockets. The Pump must not be destroyed during this call.
    virtual void on_pump_done(CloseReason outcome) = 0;

   protected:
    ~Callbacks() = default;
  };

  // An `idle_timeout` of zero means none.
  Pump(LoopResources& resources, net::Socket& client, net::Socket& target, Duration idle_timeout, Callbacks& owner);

  // The arguments are bytes that were read from either socket before the pump took over.
  void start(std::span<const char> from_client, std::span<const char> from_target);
  // Stops the pump's timer without calling on_pump_done(). The owner must then close the sockets or take them over.
  void stop() { timer_.stop(); }

  // As Flow::leave_pipe(), which save() needs first.
  bool leave_pipes() { return upstream_.leave_pipe() && downstream_.leave_pipe(); }
  [[nodiscard]] SavedPump save() const {
    return {.upstream = upstream_.save(), .downstream = downstream_.save(), .last_progress = last_progress_};
  }
  // Instead of start().
  void restore(const SavedPump& saved);

  [[nodiscard]] bool resetting() const { return failure_ != CloseReason::clean; }
  [[nodiscard]] Duration last_progress() const { return last_progress_; }
  [[nodiscard]] const Flow& upstream() const { return upstream_; }
  [[nodiscard]] const Flow& downstream() const { return downstream_; }

 private:
  void on_ready() override;
  void on_timer();
  void drain_before_reset();
  void record_writes();
  void record_acknowledgements();
  void finish(CloseReason outcome);

  LoopResources& resources_;
  net::Socket& client_;
  net::Socket& target_;
  Callbacks& owner_;
  Flow upstream_;
  Flow downstream_;
  event::Timer timer_;
  Duration idle_timeout_;
  Duration last_progress_;
  std::uint64_t written_ = 0;
  std::size_t unsent_ = 0;
  CloseReason failure_ = CloseReason::clean;
};

}  // namespace towline::pump
