#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "proxy/event/timer.hpp"
#include "proxy/pump/direction.hpp"
#include "proxy/pump/loop_resources.hpp"

namespace towline::pump {

enum class CloseReason : std::uint8_t { clean, client_failed, target_failed, idle, no_memory };

struct SavedPump {
  static auto fields(auto& r) { return std::tie(r.upstream, r.downstream, r.last_progress); }

  SavedDirection upstream;
  SavedDirection downstream;
  Duration last_progress{0};
};

// Relays between two sockets until both directions have ended, or until one socket has failed and the other has
// received all that could be saved. The owner closes the sockets: cleanly after CloseReason::clean, otherwise with a
// reset. While it moves bulk it runs on a pump thread. Every public call first fetches it back, so the owner need only
// call stop() before it touches the sockets.
class Transfer final : net::SocketCallbacks, PumpThreads::Job {
 public:
  class Callbacks {
   public:
    // Called when the pump has finished with the sockets. The Transfer must not be destroyed during this call.
    virtual void on_transfer_done(CloseReason outcome) = 0;

   protected:
    ~Callbacks() = default;
  };

  // An `idle_timeout` of zero means none.
  Transfer(LoopResources& resources, net::Socket& client, net::Socket& target, Duration idle_timeout, Callbacks& owner);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() { recall(); }

  // The arguments are bytes that were read from either socket before the pump took over.
  void start(std::span<const char> from_client, std::span<const char> from_target);
  // Stops the pump's timer without calling on_transfer_done(). The owner must then close the sockets or take them over.
  void stop();

  // As Direction::leave_pipe(), which save() needs first.
  bool leave_pipes();
  [[nodiscard]] SavedPump save() const;
  // Instead of start().
  void restore(const SavedPump& saved);

  [[nodiscard]] bool resetting() const { return failure_ != CloseReason::clean; }
  [[nodiscard]] Duration last_progress() const { return recall().last_progress_; }
  [[nodiscard]] const Direction& upstream() const { return recall().upstream_; }
  [[nodiscard]] const Direction& downstream() const { return recall().downstream_; }

 private:
  // NOLINTNEXTLINE(modernize-use-nodiscard): the result is only for chaining
  const Transfer& recall() const;
  [[nodiscard]] bool can_offload() const;
  bool leave_main_loop() override;
  void join_pump_thread(event::Loop& loop, std::span<char> buffer) override;
  void run_on_pump_thread();
  bool still_bulk() override;
  void leave_pump_thread() override;
  void rejoin_main_loop() override;
  void on_offload_over(bool again) override;

  [[nodiscard]] std::uint64_t bulk() const { return upstream_.bulk() + downstream_.bulk(); }
  // What ends the relaying, if anything does.
  [[nodiscard]] std::optional<CloseReason> outcome() const;
  void run_directions(const Turn& turn);
  void start_idle_timer();
  void on_ready() override;
  void on_timer();
  void flush_before_reset();
  void record_writes();
  void record_acknowledgements();
  void finish(CloseReason reason);

  LoopResources& resources_;
  net::Socket& client_;
  net::Socket& target_;
  Callbacks& owner_;
  Direction upstream_;
  Direction downstream_;
  event::Timer timer_;
  Duration idle_timeout_;
  Duration last_progress_;
  std::uint64_t written_ = 0;
  std::size_t unsent_ = 0;
  std::shared_ptr<net::Offload> offload_;  // set from the offer until the pump is back
  std::span<char> thread_buffer_;          // set while a pump thread runs this
  std::uint64_t bulk_counted_ = 0;
  CloseReason failure_ = CloseReason::clean;
};

}  // namespace towline::pump
