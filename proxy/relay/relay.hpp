#pragma once

#include <memory>
#include <optional>

#include "proxy/relay/descriptor_budget.hpp"
#include "proxy/relay/listeners.hpp"
#include "proxy/stream/streams.hpp"
#include "proxy/target/prober.hpp"

namespace towline::relay {

// Puts a RouteTable to use: owns the listeners, the streams and the UDP flows of its routes.
class Relay {
 public:
  // `on_stopped` is called once stop() has closed everything. It must not destroy the Relay.
  Relay(route::SharedState& shared, const route::RouteTable& table, route::ListenerRegistry& registry,
        std::size_t free_descriptors, event::Task on_stopped);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() { shared_.on_check_failure = nullptr; }

  // Binds every port, and only then logs the summary.
  Result<void> listen();
  // Switches the listeners to `table`, which serves new clients from here on. Returns how many streams and flows it has
  // ended, because their clients are no longer admitted. On an error, nothing has changed.
  Result<std::size_t> reconfigure(const route::RouteTable& table);
  // The first call stops accepting and lets open streams drain; a second call aborts them.
  void stop();
  // Probes the targets that have no health check and no recent result.
  void refresh_health();
  // For a client that comes through a tunnel. The error says why it cannot be served now.
  std::expected<route::Admission::Permit, std::string_view> admit_tunnelled(const route::RoutePort& port,
                                                                            const Endpoint& client);

  // The labels of the targets that take no new streams.
  [[nodiscard]] std::set<std::string>& draining() const { return shared_.draining; }
  [[nodiscard]] Duration now() const { return loop_.now(); }
  [[nodiscard]] stream::Streams& streams() { return streams_; }
  [[nodiscard]] const stream::Streams& streams() const { return streams_; }
  [[nodiscard]] udp::Flows& flows() { return flows_; }
  [[nodiscard]] const udp::Flows& flows() const { return flows_; }
  [[nodiscard]] workers::Pool& workers() { return workers_; }
  [[nodiscard]] bool running() const { return state_ == State::running; }
  [[nodiscard]] const route::RouteTable& table() const { return *table_; }
  [[nodiscard]] target::LocalAddresses& local_addresses() const { return shared_.local_addresses; }
  [[nodiscard]] const route::Admission& admission() const { return admission_; }
  [[nodiscard]] const pump::PipePool& pipes() const { return pipes_; }

 private:
  template <class>
  friend struct upgrade::Conversion;

  enum class State : std::uint8_t { running, draining, stopped };

  // The port that goes on with a flow of `old`, whose client has dialled that address. Null if there is none.
  [[nodiscard]] std::shared_ptr<route::RoutePort> port_for_flow(const route::PortKey& old,
                                                                const Endpoint& dialled) const;
  std::size_t move_flows();
  void apply_limits();
  void describe(const route::RouteTable& table, const route::RouteTable* except);
  void watch_targets();
  void forget_removed_drains();
  std::size_t reset_excluded();
  void on_check_failure(const target::CheckFailure& failure);
  void abort_streams();
  void finish_if_empty();

  event::Loop& loop_;
  route::SharedState& shared_;
  const route::RouteTable* table_;
  event::Task on_stopped_;
  std::size_t free_descriptors_;
  DescriptorBudget budget_;
  State state_ = State::running;
  pump::PipePool pipes_;
  pump::Resources resources_;
  workers::Pool workers_;
  std::optional<target::Prober> prober_;
  route::StreamId last_id_ = 0;
  route::Admission admission_;
  udp::Flows flows_;
  Listeners listeners_;
  stream::Streams streams_;
  event::Timer drain_timer_;
};

}  // namespace towline::relay
