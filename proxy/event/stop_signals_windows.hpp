#pragma once

namespace towline::event {

// Requests a stop as Ctrl-C does. Safe from any thread. With no StopSignals yet, the request is kept until there is
// one.
void request_stop();

}  // namespace towline::event
