#pragma once

#include <sys/epoll.h>

#include <cstdint>
#include <deque>
#include <future>
#include <span>
#include <vector>

#include "proxy/event/congestion_linux.hpp"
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

  static EpollPoller& of(Loop& loop) { return static_cast<EpollPoller&>(loop.poller()); }

  Result<void> tune(const config::Tuning& tuning) override;
  void tune_as(const Poller& other) override { congestion_ = static_cast<const EpollPoller&>(other).congestion_; }
  void run_iteration() override;
  std::size_t watch_many(const std::function<void()>& make_sockets, const std::function<void()>& meanwhile) override;
  [[nodiscard]] std::optional<std::uint32_t> descriptor() const override { return epoll_.get(); }
  [[nodiscard]] const Congestion& congestion() const { return congestion_; }

 private:
  friend class FdWatcher;

  // The watcher of one descriptor. Events carry the serial number too, so that a stale event never reaches a new socket
  // that reuses the descriptor.
  struct Slot {
    FdWatcher* watcher = nullptr;
    std::uint32_t serial = 0;
  };

  struct Check {
    std::uint64_t token = 0;
    std::uint64_t due = 0;  // by libuv's clock
  };

  // A descriptor that watch_many() adds to the epoll set, and how that went.
  struct Addition {
    std::uint64_t token = 0;
    std::uint32_t events = 0;
    Error error;
  };

  // Only one stream per iteration may make a large transfer: it has the "bulk turn". A small message thus waits for one
  // large transfer, not for all of them.
  enum class BulkTurn : std::uint8_t { free, offered, running, spent };

  [[nodiscard]] int look(std::span<epoll_event> events, int timeout) const;
  int wait(std::span<epoll_event> events);
  int poll(std::span<epoll_event> events, PollPolicy::Clock::time_point began);
  [[nodiscard]] int time_to_sleep() const;
  [[nodiscard]] std::uint64_t token(int fd) const;
  [[nodiscard]] FdWatcher* watcher_of(std::uint64_t token) const;
  void notify_long_lived();
  void run_due_checks();
  void offer_bulk_turn();
  void serve_datagram_queue();
  void dispatch(std::uint64_t token, std::uint32_t events);

  uv_loop_s* loop_;
  os::Descriptor epoll_;
  std::vector<Slot> slots_;
  std::vector<std::uint64_t> next_iteration_;
  std::vector<std::uint64_t> this_iteration_;
  std::deque<std::uint64_t> bulk_queue_;
  BulkTurn bulk_turn_ = BulkTurn::free;
  // All UDP sockets share one budget for each iteration, so that a flood on many ports delays streams no more than one.
  std::deque<std::uint64_t> datagram_queue_;
  std::size_t datagram_budget_ = 0;
  bool serving_datagrams_ = false;
  std::vector<std::uint64_t> new_sockets_;
  std::uint64_t long_lived_at_ = 0;             // by libuv's clock
  std::deque<Check> checks_;                    // the earliest first
  std::vector<Addition>* additions_ = nullptr;  // set while watch_many() gathers them
  std::future<void> adding_;                    // valid while its thread may be using their descriptors
  Congestion congestion_;
  PollPolicy policy_{false};
  bool was_busy_ = false;  // a socket had an event in the last iteration
};

// Owns a descriptor, and receives its events.
class FdWatcher {
 public:
  FdWatcher(const FdWatcher&) = delete;
  FdWatcher& operator=(const FdWatcher&) = delete;

  Error start_watching(std::uint32_t events);
  [[nodiscard]] int fd() const { return fd_.get(); }

 protected:
  FdWatcher(Loop& loop, os::Descriptor fd) : poller_(&EpollPoller::of(loop)), fd_(std::move(fd)) {}
  virtual ~FdWatcher();

  // These four, in this order, move the descriptor to another thread's loop and back. It keeps its place in the first
  // loop's epoll set, so that coming back cannot fail. Calls that were queued are dropped.
  void pause_watching();
  Error start_watching_on(Loop& loop, std::uint32_t events);
  void stop_watching();
  void resume_watching(Loop& loop, std::uint32_t events);

  // Calls on_events(0) in the next iteration, after that iteration's epoll events.
  void call_again();
  // Claims the bulk turn for the running callback. If it is taken, returns false and calls on_events(0) once this
  // watcher is first in the queue for it.
  bool claim_or_queue();
  // Whether this iteration has room to receive datagrams. If not, on_events(0) is called once it is this watcher's
  // turn.
  bool may_receive_datagrams();
  void record_datagrams(std::size_t count);
  // Calls on_events(0) after the other UDP sockets that wait have had their turn.
  void queue_for_datagrams();
  // Calls on_long_lived() within a second, if the socket is still open. Short connections thus skip the keepalive
  // system calls.
  void call_if_long_lived();
  // Calls on_check() in four to five seconds, if the socket is still open. Repeating it meanwhile does nothing.
  void check_later();
  [[nodiscard]] const EpollPoller& poller() const { return *poller_; }

 private:
  friend class EpollPoller;

  // May destroy this object.
  virtual void on_events(std::uint32_t events) = 0;
  virtual void on_long_lived() {}
  // Only after Poller::watch_many(). It is followed by on_events(0), in the next iteration.
  virtual void on_watch_failed(Error /*error*/) {}
  // May destroy this object.
  virtual void on_check() {}

  void take_slot();
  void leave_slot();
  void set_events(std::uint32_t events);

  EpollPoller* poller_;
  os::Descriptor fd_;
  bool queued_ = false;
  bool queued_for_bulk_ = false;
  bool queued_for_datagrams_ = false;
  bool check_due_ = false;
};

}  // namespace towline::event
