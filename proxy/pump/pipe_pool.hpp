#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "proxy/base/free_list.hpp"
#include "proxy/event/throttle.hpp"
#include "proxy/net/pipe.hpp"

namespace towline::pump {

// A pool of pipes for splicing. A borrower keeps a pipe only while bytes are in it. Any thread may borrow
// one, and any may give it back.
class PipePool {
 public:
  struct GiveBack {
    void operator()(net::Pipe* pipe) const { pool->take_back(std::unique_ptr<net::Pipe>(pipe)); }
    PipePool* pool;
  };
  using Lease = std::unique_ptr<net::Pipe, GiveBack>;

  // With a `limit` of zero nothing is spliced.
  PipePool(event::Loop& loop, std::size_t limit)
      : mailbox_(loop.mailbox()), max_(limit), shortage_log_(std::make_shared<log::Throttle>(loop)) {}
  PipePool(const PipePool&) = delete;
  PipePool& operator=(const PipePool&) = delete;
  ~PipePool() { assert(lent() == 0); }

  // Returns null when no pipe is available; the caller copies instead.
  Lease borrow();
  // Call it before the first borrow().
  void set_max(std::size_t limit) { max_ = limit; }
  void close_idle();
  void set_shortages(std::uint64_t count) { shortages_ = count; }

  // Whether borrow() is worth a try.
  [[nodiscard]] bool has_spare() const;
  [[nodiscard]] bool enabled() const { return max_ > 0; }
  [[nodiscard]] std::size_t lent() const { return open_ - idle(); }
  [[nodiscard]] std::size_t idle() const { return idle_.size(); }
  // How often a caller had to copy because no pipe was available.
  [[nodiscard]] std::uint64_t shortages() const { return shortages_; }

 private:
  std::unique_ptr<net::Pipe> open();
  void take_back(std::unique_ptr<net::Pipe> pipe);
  void log_shortage(log::Level level, std::string why);

  std::shared_ptr<event::Mailbox> mailbox_;  // of the main loop, which alone may use `shortage_log_`
  std::size_t max_;
  std::atomic<std::size_t> open_ = 0;  // lent or idle
  std::atomic<std::uint64_t> shortages_ = 0;
  std::atomic<std::chrono::steady_clock::time_point> next_open_{std::chrono::steady_clock::time_point()};
  FreeList<std::unique_ptr<net::Pipe>, 16> idle_;
  std::shared_ptr<log::Throttle> shortage_log_;
};

}  // namespace towline::pump
