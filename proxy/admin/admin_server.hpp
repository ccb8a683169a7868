#pragma once

#include "proxy/admin/status.hpp"
#include "proxy/net/local_socket.hpp"

namespace towline::admin {

// Answers `towline status` and the other commands for a running process, on a local socket, and notifies the service
// manager's watchdog.
class AdminServer {
 public:
  // With `refresh`, this also starts probes of targets that have not been dialled recently.
  using TakeSnapshot = std::function<Snapshot(bool refresh)>;
  // By the first word of the request. The rest of the line is the argument.
  using Commands =
      std::map<std::string, std::function<void(const std::string& argument, const net::LocalServer::Reply&)>>;

  // A failure to open the local socket is only logged, since the relay works without it. `inherited` is as in
  // LocalServer::open().
  AdminServer(event::Loop& loop, std::function<InstanceInfo()> who, TakeSnapshot take_snapshot, Commands commands,
              int inherited);

  [[nodiscard]] std::optional<std::uint32_t> descriptor() const {
    return server_ ? server_->descriptor() : std::nullopt;
  }

 private:
  void on_request(const std::string& request, net::LocalServer::Reply reply);
  void answer_status();

  std::function<InstanceInfo()> who_;
  TakeSnapshot take_snapshot_;
  bool refresh_wanted_ = false;
  Commands commands_;
  std::vector<net::LocalServer::Reply> waiting_;
  std::unique_ptr<net::LocalServer> server_;
  Duration watchdog_interval_{0};
  event::Work writer_;
  event::Timer watchdog_;
};

}  // namespace towline::admin
