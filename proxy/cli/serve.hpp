#pragma once

#include <functional>
#include <memory>

#include "proxy/cli/command.hpp"
#include "proxy/event/stop_signals.hpp"

namespace towline::cli {

// Something that runs beside the relay, on its loop.
class ServerTask {
 public:
  virtual ~ServerTask() = default;

  // True if it sees to this request to stop, and the relay is to go on.
  virtual bool takes(event::Stop stop) = 0;
};

// Called once the relay listens. `stop` ends the relay.
using MakeTask = std::function<Result<std::unique_ptr<ServerTask>>(event::Loop& loop, std::function<void()> stop)>;

Exit serve_with(const Invocation& invocation, const MakeTask& make_task);
// The companion without a relay, until it stops.
Exit run_alone(const MakeTask& make_task);

}  // namespace towline::cli
