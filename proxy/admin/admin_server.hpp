#pragma once

#include "proxy/admin/status.hpp"
#include "proxy/net/local_socket.hpp"

namespace towline::admin {

// A running process's side of `status`, `reload` and the service manager's watchdog.
class Control {
 public:
  // With `refresh`, targets that have been quiet are dialled.
  using Look = std::function<Snapshot(bool refresh)>;
  using Reload = std::function<void(std::function<void(const Result<std::string>&)>)>;

  // Without its socket the relay still works, so that failure is only logged.
  Control(io::Loop& loop, std::function<Gist()> who, Look look, Reload reload);

 private:
  void take(const std::string& request, io::LocalServer::Reply reply);
  void answer_status();

  std::function<Gist()> who_;
  Look look_;
  bool refresh_wanted_ = false;
  Reload reload_;
  std::vector<io::LocalServer::Reply> waiting_;
  std::unique_ptr<io::LocalServer> server_;
  Duration between_pets_{0};
  io::Job writer_;
  io::Timer watchdog_;
};

}  // namespace towline::admin
