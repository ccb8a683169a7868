#pragma once

#include <sys/epoll.h>

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "proxy/event/congestion_linux.hpp"
#include "proxy/event/loop.hpp"
#include "proxy/event/poller.hpp"
#include "proxy/os/descriptor_linux.hpp"

namespace towline::io {

class Watch;

// Sockets are watched edge-triggered in an epoll set of our own, in which libuv's set is one more member.
// libuv's watchers cannot serve a splicing relay: they cost two epoll_ctl calls per change of interest, see no
// reset while a stream is stalled, and report some resets as a clean end.
class EpollPoller final : public Poller {
 public:
  EpollPoller(uv_loop_s* loop, Descriptor epoll) : loop_(loop), epoll_(std::move(epoll)) {}

  static EpollPoller& of(Loop& loop) { return static_cast<EpollPoller&>(loop.poller()); }

  Result<void> tune(const config::Tuning& tuning) override;
  void turn() override;
  [[nodiscard]] const Congestion& congestion() const { return congestion_; }

 private:
  friend class Watch;

  // An event names a descriptor and a serial number, so one that is stale never reaches the descriptor's next owner.
  struct Slot {
    Watch* watch = nullptr;
    std::uint32_t serial = 0;
  };

  // One stream to a turn moves bulk, so that a small message waits for one large transfer and not for all.
  enum class BulkTurn : std::uint8_t { free, offered, running, spent };

  int wait(std::span<epoll_event> events);
  [[nodiscard]] std::uint64_t token(int fd) const;
  [[nodiscard]] Watch* watch_of(std::uint64_t token) const;
  void call_lasting();
  void offer_bulk_turn();
  void dispatch(std::uint64_t token, std::uint32_t events);

  uv_loop_s* loop_;
  Descriptor epoll_;
  std::vector<Slot> slots_;
  std::vector<std::uint64_t> next_turn_;
  std::vector<std::uint64_t> this_turn_;
  std::deque<std::uint64_t> bulk_queue_;
  BulkTurn bulk_turn_ = BulkTurn::free;
  std::vector<std::uint64_t> young_;
  std::uint64_t young_until_ = 0;  // by libuv's clock
  Congestion congestion_;
  bool busy_poll_ = false;
  bool was_busy_ = false;  // a socket had an event in the last turn
};

// Owns a descriptor, and receives its events.
class Watch {
 public:
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  Error start_watching(std::uint32_t events);
  [[nodiscard]] int fd() const { return fd_.get(); }

 protected:
  Watch(Loop& loop, Descriptor fd) : poller_(EpollPoller::of(loop)), fd_(std::move(fd)) {}
  virtual ~Watch();

  // Asks for on_events(0) in the next turn, after other descriptors have had theirs.
  void call_again();
  // True if this callback may move bulk. Otherwise it asks for on_events(0) in the first turn in which it may.
  bool claim_or_queue();
  // Asks for on_lasting() within a second. Work that a short life does without can wait for that.
  void call_if_lasting();
  [[nodiscard]] const EpollPoller& poller() const { return poller_; }

 private:
  friend class EpollPoller;

  // May destroy this object.
  virtual void on_events(std::uint32_t events) = 0;
  virtual void on_lasting() {}

  EpollPoller& poller_;
  Descriptor fd_;
  bool queued_ = false;
  bool queued_for_bulk_ = false;
};

}  // namespace towline::io
