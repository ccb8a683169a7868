#pragma once

#include <functional>
#include <memory>

#include "proxy/event/stop_signals.hpp"

namespace towline::server {

// Work that runs beside the relay, on its loop: the command of `towline bootstrap`.
class ServerTask {
 public:
  virtual ~ServerTask() = default;

  // True if the task deals with this stop signal itself, so that the relay keeps running.
  virtual bool handles(event::Stop stop) = 0;
};

// Called once the relay listens. `stop` ends the relay.
using MakeTask = std::function<Result<std::unique_ptr<ServerTask>>(event::Loop& loop, std::function<void()> stop)>;

}  // namespace towline::server
