#include <fcntl.h>

#include <csignal>
#include <vector>

#include "proxy/io/descriptor_linux.hpp"
#include "proxy/io/handle.hpp"
#include "proxy/io/stop_signals.hpp"

namespace towline::io {

namespace {

// libuv does not pass on who sent a signal. Only the terminal's foreground gets its Ctrl-C.
Stop kind_of_signal(int number) {
  if (number != SIGINT) return Stop::terminate;
  const Descriptor terminal(open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  return terminal && tcgetpgrp(terminal.get()) == getpgrp() ? Stop::keyboard : Stop::interrupt;
}

}  // namespace

struct StopSignals::State {
  std::function<void(Stop)> callback;
  std::vector<Handle<uv_signal_t>> handles;
};

StopSignals::StopSignals(Loop& loop, std::function<void(Stop)> callback) : state_(std::make_unique<State>()) {
  state_->callback = std::move(callback);
  for (const int number : {SIGINT, SIGTERM}) {
    int status = 0;
    auto handle = make_handle<uv_signal_t>(state_.get(), status, std::bind_front(uv_signal_init, loop.uv()));
    if (!handle) continue;
    uv_signal_start(
        handle.get(), [](uv_signal_t* h, int got) { static_cast<State*>(h->data)->callback(kind_of_signal(got)); },
        number);
    state_->handles.push_back(std::move(handle));
  }
}

StopSignals::~StopSignals() {
  // libuv puts the default action back, with which a late signal would turn a clean exit into a kill.
  for (auto& handle : state_->handles) {
    const int number = handle->signum;
    handle.reset();
    std::signal(number, SIG_IGN);
  }
}

}  // namespace towline::io
