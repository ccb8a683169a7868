#include <fcntl.h>

#include <csignal>
#include <vector>

#include "proxy/event/handle.hpp"
#include "proxy/event/stop_signals.hpp"
#include "proxy/os/descriptor_linux.hpp"
#include "proxy/os/exec.hpp"

namespace towline::event {

namespace {

os::Descriptor own_terminal() {
  return os::Descriptor(open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

// libuv does not say who sent a signal, so SIGINT counts as Ctrl-C if this process is in the terminal's foreground.
Stop kind_of_signal(int number) {
  if (number != SIGINT) return Stop::terminate;
  const auto terminal = own_terminal();
  return terminal && tcgetpgrp(terminal.get()) == getpgrp() ? Stop::keyboard : Stop::interrupt;
}

bool ignores_hang_ups() {
  struct sigaction action{};
  return sigaction(SIGHUP, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

struct StopSignals::State {
  // SIGHUP means reload, unless the terminal that the relay runs in has closed: then it means stop.
  void on_signal(int number) const {
    if (number == SIGUSR2) {
      on_upgrade();
    } else if (number == SIGHUP && (!bound_to_terminal || own_terminal())) {
      on_reload();
    } else {
      callback(kind_of_signal(number));
    }
  }

  std::function<void(Stop)> callback;
  std::function<void()> on_reload;
  std::function<void()> on_upgrade;
  bool ignored_hang_ups = ignores_hang_ups();
  bool bound_to_terminal = own_terminal() && !ignored_hang_ups;
  std::vector<Handle<uv_signal_t>> handles;
};

StopSignals::StopSignals(Loop& loop, std::function<void(Stop)> callback, std::function<void()> on_reload,
                         std::function<void()> on_upgrade)
    : state_(std::make_unique<State>()) {
  state_->callback = std::move(callback);
  state_->on_reload = std::move(on_reload);
  state_->on_upgrade = std::move(on_upgrade);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGUSR2}) {
    int status = 0;
    auto handle = make_handle<uv_signal_t>(state_.get(), status, std::bind_front(uv_signal_init, loop.uv()));
    if (!handle) continue;
    uv_signal_start(
        handle.get(), [](uv_signal_t* h, int got) { static_cast<State*>(h->data)->on_signal(got); }, number);
    state_->handles.push_back(std::move(handle));
  }
  os::BlockedSignals::unblock();
}

void StopSignals::pass_on(const std::function<void()>& exec) const {
  struct sigaction handler{};
  sigaction(SIGHUP, nullptr, &handler);
  if (state_->ignored_hang_ups) {
    // Ignoring a signal discards one that is pending. One that comes later, while it is blocked, stays.
    sigset_t pending;
    sigpending(&pending);
    std::signal(SIGHUP, SIG_IGN);
    if (sigismember(&pending, SIGHUP) == 1) std::raise(SIGHUP);
  }
  exec();
  sigaction(SIGHUP, &handler, nullptr);
}

StopSignals::~StopSignals() {
  // Ignores the signals from here on. libuv restores the default action, with which a late signal would turn a clean
  // exit into a kill.
  for (auto& handle : state_->handles) {
    const int number = handle->signum;
    handle.reset();
    std::signal(number, SIG_IGN);
  }
}

}  // namespace towline::event
