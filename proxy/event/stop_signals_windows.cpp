#include "proxy/event/stop_signals_windows.hpp"

#include <mutex>

#include "proxy/event/stop_signals.hpp"
#include "proxy/os/win32_windows.hpp"

namespace towline::event {
namespace {

constexpr DWORD kWaitForHandlerMs = 1000;

struct Requests {
  std::mutex mutex;
  std::shared_ptr<Mailbox> mailbox;
  std::weak_ptr<std::function<void(Stop)>> callback;
  win32::Object handler_thread;
  bool waiting = false;
};

Requests& requests() {
  static auto* instance = new Requests;  // never destroyed: a handler's thread can run during the exit
  return *instance;
}

BOOL WINAPI on_console_event(DWORD event) {
  if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT && event != CTRL_CLOSE_EVENT) return FALSE;
  if (event != CTRL_CLOSE_EVENT) {
    const std::scoped_lock lock(requests().mutex);
    requests().handler_thread.reset(OpenThread(SYNCHRONIZE, FALSE, GetCurrentThreadId()));
  }
  request_stop();
  // When its window is closed, Windows ends the process as soon as this returns, or after five seconds.
  if (event == CTRL_CLOSE_EVENT) Sleep(INFINITE);
  return TRUE;
}

}  // namespace

void request_stop() {
  auto& self = requests();
  const std::scoped_lock lock(self.mutex);
  self.waiting = !self.mailbox;
  if (self.waiting) return;
  self.mailbox->post([callback = self.callback] {
    if (const auto task = callback.lock()) (*task)(Stop::keyboard);
  });
}

struct StopSignals::State {
  std::shared_ptr<std::function<void(Stop)>> callback;
};

StopSignals::StopSignals(Loop& loop, std::function<void(Stop)> callback, std::function<void()> /*on_reload*/,
                         std::function<void()> /*on_upgrade*/)
    : state_(std::make_unique<State>(std::make_shared<std::function<void(Stop)>>(std::move(callback)))) {
  auto& self = requests();
  std::unique_lock lock(self.mutex);
  self.mailbox = loop.mailbox();
  self.callback = state_->callback;
  const bool waiting = self.waiting;
  lock.unlock();
  if (waiting) request_stop();
  SetConsoleCtrlHandler(on_console_event, TRUE);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): on Linux it uses the state
void StopSignals::pass_on(const std::function<void()>& exec) const {
  exec();
}

// The console handler stays installed, so that a late Ctrl-C does not turn a clean exit into a kill.
StopSignals::~StopSignals() {
  std::unique_lock lock(requests().mutex);
  requests().mailbox.reset();
  const auto thread = std::move(requests().handler_thread);
  lock.unlock();
  if (thread) WaitForSingleObject(thread.get(), kWaitForHandlerMs);  // under Wine, a thread that ends at exit can crash
}

}  // namespace towline::event
