#pragma once

#include <sys/epoll.h>

#include <cstdint>
#include <span>
#include <vector>

#include "proxy/event/loop.hpp"
#include "proxy/event/poll_policy.hpp"
#include "proxy/event/poller.hpp"
#include "proxy/os/descriptor_linux.hpp"

namespace towline::event {

class FdWatcher;

// Sockets are watched edge-triggered in an epoll set of our own, in which libuv's set is one more member.
// libuv's watchers cannot serve a splicing relay: they cost two epoll_ctl calls per change of interest, see no
// reset while a stream is stalled, and report some resets as a clean end.
class EpollPoller final : public Poller {
 public:
  EpollPoller(uv_loop_s* loop, os::Descriptor epoll) : loop_(loop), epoll_(std::move(epoll)) {}

  Result<void> tune(const config::Tuning& tuning) override;
  void poll(bool may_sleep) override;
  [[nodiscard]] std::optional<std::uint32_t> descriptor() const override { return epoll_.get(); }
  void inherit(int descriptor) override;

 private:
  friend class FdWatcher;

  // The watcher of one descriptor. Events carry the serial number too, so that a stale event never reaches a new socket
  // that reuses the descriptor.
  struct Slot {
    FdWatcher* watcher = nullptr;
    std::uint32_t serial = 0;
  };

  [[nodiscard]] int look(std::span<epoll_event> events, int timeout) const;
  int wait(std::span<epoll_event> events);
  int spin(std::span<epoll_event> events, PollPolicy::Clock::time_point began);
  Slot& slot(int fd);

  uv_loop_s* loop_;
  os::Descriptor epoll_;
  std::vector<Slot> slots_;
  PollPolicy policy_{false};
  bool was_busy_ = false;  // a socket has had an event since the last wait
  bool inherited_ = false;
};

// Owns a descriptor, and receives its events.
class FdWatcher {
 public:
  FdWatcher(const FdWatcher&) = delete;
  FdWatcher& operator=(const FdWatcher&) = delete;

  Error start_watching(std::uint32_t events);
  // Instead of start_watching(), for a descriptor that has the number `serial` in the inherited set. No event repeats
  // what the previous program was told. Returns false if the loop has another set.
  bool keep_watching(std::uint32_t serial);
  [[nodiscard]] std::uint32_t serial() const { return poller().slot(fd()).serial; }
  [[nodiscard]] int fd() const {
    assert(loop_ != nullptr && loop_->is_this_thread());
    return fd_.get();
  }

 protected:
  FdWatcher(Loop& loop, os::Descriptor fd) : loop_(&loop), fd_(std::move(fd)) {}
  virtual ~FdWatcher();

  // These four, in this order, move the descriptor to another thread's loop and back. It keeps its place in the first
  // loop's epoll set, so that coming back cannot fail. A call_again() is dropped.
  void pause_watching();
  Error start_watching_on(Loop& loop, std::uint32_t events);
  void stop_watching();
  void resume_watching(Loop& loop, std::uint32_t events);

  // Calls on_events(0) in the next iteration, after that iteration's epoll events.
  void call_again() { loop_->call_next_iteration(again_); }
  [[nodiscard]] Loop& loop() const { return *loop_; }

 private:
  friend class EpollPoller;

  // May destroy this object.
  virtual void on_events(std::uint32_t events) = 0;

  void on_again() { on_events(0); }
  [[nodiscard]] EpollPoller& poller() const { return static_cast<EpollPoller&>(loop_->poller()); }
  void take_slot();
  void leave_loop();
  [[nodiscard]] Error control(int operation, std::uint32_t events) const;

  Loop* loop_;  // null between two threads
  Call again_ = Call::to<&FdWatcher::on_again>(this);
  os::Descriptor fd_;  // last, so that a subclass can use the padding after it
};

}  // namespace towline::event
