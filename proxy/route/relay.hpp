#pragma once

#include <list>
#include <memory>
#include <optional>
#include <unordered_map>

#include "proxy/route/budget.hpp"
#include "proxy/route/stream.hpp"
#include "proxy/route/table.hpp"
#include "proxy/target/survey.hpp"

namespace towline::route {

// Why an address of this host cannot be listened on. `bind` and `ports` are how the user spells those settings.
Problem listen_problem(const config::Endpoint& at, io::Error error, const std::string& bind, const std::string& ports);

// Owns the listeners and the streams of a Table's routes.
class Relay final : Stream::Owner {
 public:
  Relay(io::Loop& loop, const config::Config& config, Table& table, std::size_t free_descriptors);

  // Binds every port, and only then logs the summary.
  Result<void> listen();
  // The first call stops accepting and drains; a second cuts what is left. The loop is stopped once all is closed.
  void stop();
  // Why a client that comes through a tunnel cannot be served now; empty if it can.
  [[nodiscard]] std::string_view why_not_serving() const;
  // For a client that has been admitted.
  void start_stream(Port& port, io::Listener::Client client);

 private:
  enum class State : std::uint8_t { running, draining, stopped };

  struct Entrance final : io::Observer {
    Entrance(Relay& owner, Port& served) : relay(owner), port(served) {}
    void on_ready() override { relay.accept(*this); }

    Relay& relay;
    Port& port;
    std::unique_ptr<io::Listener> listener;
    bool paused = false;
  };

  void on_stream_closed(Stream& stream, const Traffic& traffic) override;
  pump::Workspace& workspace() override { return workspace_; }
  Farewells& farewells() override { return farewells_; }

  Result<bool> open(Port& port, const config::Bind& bind);
  void accept(Entrance& entrance);
  void serve(Port& port, io::Listener::Client client);
  void pause(Entrance& entrance);
  void resume();
  void close_entrances();
  void cut_streams();
  void finish_if_empty();
  [[nodiscard]] std::vector<Stream*> streams() const;

  io::Loop& loop_;
  const config::Config& config_;
  Table& table_;
  Budget budget_;
  std::size_t most_streams_;
  State state_ = State::running;
  std::uint64_t streams_closed_ = 0;
  Traffic traffic_;
  pump::Workspace workspace_;
  Farewells farewells_;
  std::optional<target::Survey> survey_;
  std::list<Entrance> entrances_;
  std::vector<Entrance*> paused_;
  std::unordered_map<Stream*, std::unique_ptr<Stream>> streams_;
  io::Timer resume_timer_;
  io::Timer drain_timer_;
  log::Throttle limit_log_;
};

}  // namespace towline::route
