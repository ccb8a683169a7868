#pragma once

#include <cstdint>
#include <span>

#include "proxy/event/timer.hpp"
#include "proxy/pump/flow.hpp"

namespace towline::pump {

enum class Outcome : std::uint8_t { clean, client_failed, target_failed, idle, no_memory };

// Joins two sockets until both directions have ended, or until one socket has failed and the other has received
// all that could be saved. The owner closes the sockets: cleanly after Outcome::clean, otherwise with a reset.
class Pump final : io::Observer {
 public:
  class Owner {
   public:
    // The pump no longer touches the sockets. It must outlive this call.
    virtual void on_pump_done(Outcome outcome) = 0;

   protected:
    ~Owner() = default;
  };

  // An `idle_timeout` of zero means none.
  Pump(Workspace& workspace, io::Socket& client, io::Socket& target, Duration idle_timeout, Owner& owner);

  // The arguments are bytes that were read from either socket before the pump took over.
  void start(std::span<const char> from_client, std::span<const char> from_target);
  // Lets go of the sockets without a word to the owner.
  void stop() { timer_.stop(); }

  [[nodiscard]] const Flow& upstream() const { return upstream_; }
  [[nodiscard]] const Flow& downstream() const { return downstream_; }

 private:
  void on_ready() override;
  void on_timer();
  void salvage();
  void note_writes();
  void note_acknowledgements();
  void finish(Outcome outcome);

  Workspace& workspace_;
  io::Socket& client_;
  io::Socket& target_;
  Owner& owner_;
  Flow upstream_;
  Flow downstream_;
  io::Timer timer_;
  Duration idle_timeout_;
  Duration last_progress_;
  std::uint64_t written_ = 0;
  std::size_t unsent_ = 0;
  Outcome failure_ = Outcome::clean;
};

}  // namespace towline::pump
