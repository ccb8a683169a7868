#pragma once

#include <map>
#include <memory>
#include <optional>

#include "proxy/relay/descriptor_budget.hpp"
#include "proxy/relay/listeners.hpp"
#include "proxy/stream/name_router.hpp"
#include "proxy/stream/stream.hpp"
#include "proxy/target/prober.hpp"

namespace towline::route {

// Owns the listeners, the streams and the UDP flows of a RouteTable's routes.
class Relay final : Stream::Callbacks, Listeners::Callbacks {
 public:
  using Streams = std::map<StreamId, std::unique_ptr<Stream>>;

  // `on_stopped` is called once stop() has closed everything. It must not destroy the Relay.
  Relay(SharedState& shared, const RouteTable& table, net::ListenerRegistry& registry, std::size_t free_descriptors,
        event::Task on_stopped);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() { shared_.on_check_failure = nullptr; }

  // Binds every port, and only then logs the summary.
  Result<void> listen();
  // Switches the listeners to `table`, which serves new clients from here on. Returns how many streams and flows it has
  // ended, because their clients are no longer admitted. On an error, nothing has changed.
  Result<std::size_t> reconfigure(const RouteTable& table);
  // The first call stops accepting and lets open streams drain; a second call aborts them.
  void stop();
  // Probes the targets that have no health check and no recent result.
  void refresh_health();
  // Why a client that comes through a tunnel cannot be served now; empty if it can.
  [[nodiscard]] std::string_view why_not_serving(const RoutePort& port, const Endpoint& client) const;
  // Starts a stream for a client that has already been admitted, and has sent `received`. It may have closed
  // already, but lives until the running callback returns.
  Stream& start_stream(std::shared_ptr<RoutePort> port, net::Listener::Client client, target::ClientInfo client_info,
                       std::string_view received = {});

  // Call before save(). Returns how many bytes the streams hold, or nullopt when out of memory.
  std::optional<std::size_t> prepare_to_save();
  SavedRelay save(std::vector<net::SavedSocket>& sockets, std::vector<net::SavedDatagramSocket>& udp_sockets) const;
  // Restores the counters and what is known of the targets. Call it before listen().
  void restore_state(const SavedRelay& saved);
  // Returns how many streams go on. Call it after listen().
  std::size_t restore_streams(const SavedRelay& saved, net::RestoredSockets& sockets);

  // The labels of the targets that take no new streams.
  [[nodiscard]] std::set<std::string>& draining() const { return shared_.draining; }
  [[nodiscard]] Duration now() const { return loop_.now(); }
  [[nodiscard]] const Streams& streams_by_id() const { return streams_; }
  [[nodiscard]] Flows& flows() { return flows_; }
  [[nodiscard]] const Flows& flows() const { return flows_; }
  [[nodiscard]] bool running() const { return state_ == State::running; }
  [[nodiscard]] const RouteTable& table() const { return *table_; }
  [[nodiscard]] target::LocalAddresses& local_addresses() const { return shared_.local_addresses; }
  [[nodiscard]] std::size_t max_streams() const { return max_streams_; }
  [[nodiscard]] const pump::PipePool& pipes() const { return resources_.pipes; }
  [[nodiscard]] std::uint64_t closed_streams() const { return streams_closed_; }
  [[nodiscard]] const Traffic& closed_traffic() const { return traffic_; }
  // Returns a copy, since closing a stream changes the set.
  [[nodiscard]] std::vector<Stream*> streams() const;

 private:
  enum class State : std::uint8_t { running, draining, stopped };

  void on_stream_closed(Stream& stream, const Traffic& traffic) override;
  pump::LoopResources& resources() override { return resources_; }
  LingeringClose& lingering() override { return lingering_; }
  void on_hold_over() override { listeners_.resume(); }
  bool full(const RoutePorts& ports) override;
  void on_client(const RoutePorts& ports, std::uint16_t number, net::Listener::Client client) override;
  void on_routed(NameRouter::Routed routed);
  void admit(const std::shared_ptr<RoutePort>& port, net::Listener::Client client, std::string_view received);
  void turn_away(net::Listener::Client client, std::string_view received = {});

  void restore_flows(const SavedRelay& saved, net::RestoredSockets& sockets);
  [[nodiscard]] std::shared_ptr<RoutePort> successor_of(const Flow& flow) const;
  [[nodiscard]] bool at_limit() const { return streams_.size() + name_router_.size() >= max_streams_; }
  [[nodiscard]] bool holds_too_many(const RoutePort& port) const;
  void apply_limits();
  void describe(const RouteTable& table, const RouteTable* except);
  void watch_targets();
  void forget_removed_drains();
  [[nodiscard]] bool at_cap(const IpAddress& peer) const;
  bool under_cap(RoutePort& port, const IpAddress& peer);
  std::size_t reset_excluded();
  void on_check_failure(const target::CheckFailure& failure);
  void abort_streams();
  void finish_if_empty();

  event::Loop& loop_;
  SharedState& shared_;
  const RouteTable* table_;
  event::Task on_stopped_;
  std::size_t free_descriptors_;
  DescriptorBudget budget_;
  std::size_t max_streams_ = 0;
  State state_ = State::running;
  std::uint64_t streams_closed_ = 0;
  Traffic traffic_;
  pump::LoopResources resources_;
  LingeringClose lingering_;
  std::optional<target::Prober> prober_;
  StreamId last_id_ = 0;
  ClientCounts connections_;
  Flows flows_;
  NameRouter name_router_;
  Listeners listeners_;
  Streams streams_;
  event::Timer drain_timer_;
  log::Throttle limit_log_;
  log::Throttle hold_log_;
  log::Throttle memory_log_;
  log::Throttle cap_log_;
};

}  // namespace towline::route
