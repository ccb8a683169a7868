#pragma once

#include "proxy/admin/admin_server.hpp"
#include "proxy/admin/metrics_server.hpp"
#include "proxy/server/reloader.hpp"
#include "proxy/server/server_task.hpp"
#include "proxy/server/tunnel_manager.hpp"

namespace towline::server {

// The running process: it starts to listen, applies reloads, and stops.
class Server {
 public:
  struct Options {
    std::string name;
    std::string version;
    std::string command;    // the command that `status` shows
    std::string file;       // the configuration file as the user wrote it; empty if flags gave the routes
    std::string state_dir;  // as the user wrote it; empty if not given
    // True for a Windows service, which keeps retrying after a failure that would otherwise end the process.
    bool unattended = false;
    LoadConfig load;
    MakeTask make_task;  // may be empty
  };

  struct Failure {
    Problem problem;
    bool token_refused = false;
  };

  // `table` must have passed its check().
  Server(route::SharedState& shared, std::unique_ptr<route::RouteTable> table, TunnelManager& tunnels, Options options);

  // Runs the loop until the server has stopped.
  std::expected<void, Failure> run();

 private:
  enum class State : std::uint8_t {
    resolving,  // waiting briefly for pods and guest VMs to be found
    waiting,    // listening failed, and will be retried
    listening,
    draining,  // the ports are closed, and open streams may finish
    flushing,  // all streams have closed here, but some of their bytes are still on their way through a tunnel
    stopped,
  };

  void on_timer();
  void try_listening();
  Result<void> listen();
  void start_tunnels(route::Relay& relay);
  void start_task();
  Result<void> adopt(std::unique_ptr<route::RouteTable>& fresh);
  void on_problem(const Problem& found);
  void stop();
  void stop_listening();
  void close();

  [[nodiscard]] admin::Readiness readiness() const;
  [[nodiscard]] admin::InstanceInfo info() const;
  admin::Snapshot take_snapshot(bool refresh);

  event::Loop& loop_;
  route::SharedState& shared_;
  std::unique_ptr<route::RouteTable> table_;
  TunnelManager& tunnels_;
  Options options_;
  State state_ = State::resolving;
  bool stopping_ = false;  // false: the server listens again after it has drained
  Duration started_;
  Duration flush_until_{0};
  std::string why_not_listening_;  // the last logged reason for not listening, so that it is not repeated
  std::optional<Failure> failure_;
  net::ListenerRegistry listeners_;
  std::optional<route::Relay> relay_;
  std::optional<admin::MetricsServer> metrics_;
  std::unique_ptr<ServerTask> task_;
  event::Timer timer_;
  Reloader reloader_;
  event::StopSignals signals_;
  admin::AdminServer admin_;
};

}  // namespace towline::server
