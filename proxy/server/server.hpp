#pragma once

#include "proxy/admin/admin_server.hpp"
#include "proxy/admin/instances.hpp"
#include "proxy/admin/metrics_server.hpp"
#include "proxy/server/keep_awake.hpp"
#include "proxy/server/reloader.hpp"
#include "proxy/server/server_task.hpp"
#include "proxy/server/tunnel_manager.hpp"
#include "proxy/upgrade/upgrader.hpp"

namespace towline::server {

// The running process: it starts to listen, applies reloads, upgrades, and stops.
class Server final : upgrade::Upgrader::Callbacks {
 public:
  struct Options {
    std::string name;
    std::string version;
    std::vector<std::string> arguments;  // the command line as it was given, without the program
    std::string command;                 // the command that `status` shows
    std::string file;                    // the configuration file as the user wrote it; empty if flags gave the routes
    std::string state_dir;               // as the user wrote it; empty if not given
    // True for a Windows service, which keeps retrying after a failure that would otherwise end the process.
    bool unattended = false;
    LoadConfig load;
    MakeTask make_task;  // may be empty
  };

  struct Failure {
    Problem problem;
    bool token_refused = false;
  };

  // `table` must have passed its check(). `inheritance` is null unless an upgrade has started this program.
  Server(route::SharedState& shared, std::unique_ptr<route::RouteTable> table, TunnelManager& tunnels, Options options,
         std::unique_ptr<upgrade::Inheritance> inheritance);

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
  void start_tunnels(relay::Relay& relay);
  void start_task();
  Result<std::size_t> adopt(std::unique_ptr<route::RouteTable>& fresh);
  void on_problem(const Problem& found);
  void on_problem_with_streams_open(const Problem& found);
  void stop();
  void stop_listening();
  void close();

  [[nodiscard]] Result<void> may_upgrade(const upgrade::Successor& successor) const override;
  void recall_transfers(std::function<void(workers::Pool::Recall)> then) override;
  Result<upgrade::Handover> save() override;
  void announce_upgrade() override { tunnels_.announce_upgrade(); }
  void restore_before_listening(relay::Relay& relay);
  void restore_streams(relay::Relay& relay);

  admin::AdminServer::Commands commands();
  void after_workers(event::Task task);
  Result<std::string> change_log_level(const std::string& name);
  [[nodiscard]] admin::Readiness readiness() const;
  [[nodiscard]] admin::InstanceInfo info() const;
  admin::Snapshot take_snapshot(bool refresh);

  event::Loop& loop_;
  route::SharedState& shared_;
  std::unique_ptr<route::RouteTable> table_;
  TunnelManager& tunnels_;
  Options options_;
  std::unique_ptr<upgrade::Inheritance> inheritance_;  // until the streams have been restored
  std::optional<Result<admin::Done>> upgraded_;        // the result of the upgrade that started this program
  std::optional<log::Level> log_level_;                // as `log-level` has set it
  std::size_t free_descriptors_ = 0;
  State state_ = State::resolving;
  bool stopping_ = false;  // false: the server listens again after it has drained
  Duration started_;
  Duration flush_until_{0};
  std::string why_not_listening_;  // the last logged reason for not listening, so that it is not repeated
  std::optional<Failure> failure_;
  route::ListenerRegistry listeners_;
  std::optional<relay::Relay> relay_;
  std::optional<admin::MetricsServer> metrics_;
  std::unique_ptr<ServerTask> task_;
  event::Timer timer_;
  KeepAwake keep_awake_;
  Reloader reloader_;
  upgrade::Upgrader upgrader_;
  event::StopSignals signals_;
  admin::AdminServer admin_;
};

}  // namespace towline::server
