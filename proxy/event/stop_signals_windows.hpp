#pragma once

namespace towline::event {

// What Ctrl-C does, from any thread. A request that comes before there is a StopSignals waits for it.
void request_stop();

}  // namespace towline::event
