#pragma once

#include <functional>
#include <memory>

#include "proxy/cli/command.hpp"
#include "proxy/event/stop_signals.hpp"

namespace towline::cli {

// Something that runs beside the relay, on its loop.
class Companion {
 public:
  virtual ~Companion() = default;

  // True if it sees to this request to stop, and the relay is to go on.
  virtual bool takes(io::Stop stop) = 0;
};

// Called once the relay listens. `stop` ends the relay.
using MakeCompanion = std::function<Result<std::unique_ptr<Companion>>(io::Loop& loop, std::function<void()> stop)>;

Exit serve_with(const Invocation& invocation, const MakeCompanion& make_companion);
// The companion without a relay, until it stops.
Exit run_alone(const MakeCompanion& make_companion);

}  // namespace towline::cli
