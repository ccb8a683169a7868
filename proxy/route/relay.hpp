#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "proxy/route/descriptor_budget.hpp"
#include "proxy/route/listeners.hpp"
#include "proxy/route/stream.hpp"
#include "proxy/target/prober.hpp"

namespace towline::route {

// Owns the listeners and the streams of a Table's routes.
class Relay final : Stream::Owner, Entrances::Owner {
 public:
  Relay(Commons& commons, const Table& table, std::size_t free_descriptors);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() { commons_.on_fall = nullptr; }

  // Binds every port, and only then logs the summary.
  Result<void> listen();
  // The same for another Table, which new clients get from here on. After an error, nothing has changed.
  Result<void> follow(const Table& table);
  // The first call stops accepting and drains; a second cuts what is left. The loop is stopped once all is closed.
  void stop();
  // Dials the targets of which nothing has been heard lately.
  void refresh_health();
  // Why a client that comes through a tunnel cannot be served now; empty if it can.
  [[nodiscard]] std::string_view why_not_serving() const;
  // For a client that has been admitted.
  void start_stream(std::shared_ptr<Port> port, io::Listener::Client client, target::Caller caller);

  [[nodiscard]] bool running() const { return state_ == State::running; }
  [[nodiscard]] const Table& table() const { return *table_; }
  [[nodiscard]] target::ThisHost& this_host() const { return commons_.this_host; }
  [[nodiscard]] std::size_t most_streams() const { return most_streams_; }
  [[nodiscard]] const pump::PipePool& pipes() const { return workspace_.pipes; }
  [[nodiscard]] std::uint64_t closed_streams() const { return streams_closed_; }
  [[nodiscard]] const Traffic& closed_traffic() const { return traffic_; }
  // A copy, since closing a stream changes the set.
  [[nodiscard]] std::vector<Stream*> streams() const;

 private:
  enum class State : std::uint8_t { running, draining, stopped };

  void on_stream_closed(Stream& stream, const Traffic& traffic) override;
  pump::Workspace& workspace() override { return workspace_; }
  Farewells& farewells() override { return farewells_; }
  bool full() override;
  void on_client(const std::shared_ptr<Port>& port, io::Listener::Client client) override;

  void take_limits();
  void describe(const Table& table, const Table* except);
  void watch_targets();
  bool under_cap(Port& port, const config::IpAddress& peer);
  void on_fall(const target::Fall& fall);
  void cut_streams();
  void finish_if_empty();

  io::Loop& loop_;
  Commons& commons_;
  const Table* table_;
  std::size_t free_descriptors_;
  Budget budget_;
  std::size_t most_streams_ = 0;
  State state_ = State::running;
  std::uint64_t streams_closed_ = 0;
  Traffic traffic_;
  pump::Workspace workspace_;
  Farewells farewells_;
  std::optional<target::Survey> survey_;
  Entrances entrances_;
  std::unordered_map<Stream*, std::unique_ptr<Stream>> streams_;
  std::map<config::IpAddress, std::size_t> per_client_;  // kept only while there is a cap
  io::Timer drain_timer_;
  log::Throttle limit_log_;
  log::Throttle cap_log_;
};

}  // namespace towline::route
