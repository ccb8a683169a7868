#pragma once

#include <cstdint>
#include <memory>

#include "proxy/net/tcp/listener.hpp"
#include "proxy/pump/transfer.hpp"
#include "proxy/route/client_counts.hpp"
#include "proxy/stream/connecting.hpp"
#include "proxy/stream/lingering_close.hpp"
#include "proxy/route/route_port.hpp"

namespace towline::route {

// One admitted client, from accept to close: first a Connecting, then a Transfer. It owns both sockets, and decides how
// each is closed.
class Stream final : Connecting::Callbacks, pump::Transfer::Callbacks {
 public:
  class Callbacks {
   public:
    // Called after the stream has closed. The Stream must not be destroyed during this call.
    virtual void on_stream_closed(Stream& stream, const Traffic& traffic) = 0;
    virtual void on_hold_over() = 0;
    virtual pump::LoopResources& resources() = 0;
    virtual LingeringClose& lingering() = 0;

   protected:
    ~Callbacks() = default;
  };

  enum class State : std::uint8_t { held, connecting, open, stalled, half_closed, resetting };

  Stream(Callbacks& owner, StreamId id, std::shared_ptr<RoutePort> port, net::Listener::Client client, Permit permit);

  // `received` has been read from the client already.
  void start(const target::ClientInfo& client_info, std::string_view received);
  // Stops waiting for a target that has not answered yet. Called when the relay is stopping, or holds too many.
  void stop_holding();
  void abort(std::string_view why) { close(why); }
  // Drops a silent target and dials again. Returns false if that would lose bytes, or if no target is available.
  bool try_another_target() { return connecting_ && connecting_->try_another_target(); }

  // Call before save(). Returns how many bytes the stream holds, or nullopt when out of memory.
  std::optional<std::size_t> prepare_to_save();
  // Both return whether both of the stream's sockets outlast the upgrade. restore() is called instead of start().
  bool save(SavedStream& saved, std::vector<net::SavedSocket>& sockets) const;
  bool restore(const SavedStream& saved, net::RestoredSockets& sockets);

  [[nodiscard]] StreamId id() const { return id_; }
  [[nodiscard]] State state() const;
  [[nodiscard]] Duration accepted_at() const { return accepted_at_; }
  [[nodiscard]] Duration last_progress() const { return pump_ ? pump_->last_progress() : accepted_at_; }
  [[nodiscard]] const RoutePort& port() const { return *port_; }
  [[nodiscard]] const Endpoint& peer() const { return peer_; }
  // The same as peer(), except on an agent, whose peer is the gateway.
  [[nodiscard]] const Endpoint& client_address() const { return client_address_; }
  // Null while the stream has no target.
  [[nodiscard]] const target::Candidate* chosen() const { return connecting_ ? connecting_->chosen() : &chosen_; }
  [[nodiscard]] bool uses(const target::Candidate& candidate) const {
    return chosen() != nullptr && *chosen() == candidate;
  }
  [[nodiscard]] Traffic traffic() const;

 private:
  void on_connected(Connecting::Connected connected) override;
  void on_connect_failed(Connecting::Failure failure) override;
  void on_target(net::Socket& target) override;
  void on_hold_over() override { owner_.on_hold_over(); }
  void on_transfer_done(pump::CloseReason outcome) override;
  void make_connecting(const target::ClientInfo& client_info);
  void make_pump();
  void close(std::string_view how, bool clean = false);

  Callbacks& owner_;
  StreamId id_;
  std::shared_ptr<RoutePort> port_;
  Permit permit_;
  Endpoint peer_;
  Endpoint client_address_;
  target::Candidate chosen_;
  Duration accepted_at_;
  std::size_t sent_while_connecting_ = 0;
  tls::HelloInspector hello_;
  bool stopping_ = false;
  std::unique_ptr<net::Socket> client_;
  std::unique_ptr<net::Socket> target_;
  std::unique_ptr<Connecting> connecting_;
  std::unique_ptr<pump::Transfer> pump_;
};

}  // namespace towline::route
