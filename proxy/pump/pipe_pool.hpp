#pragma once

#include <memory>
#include <vector>

#include "proxy/event/throttle.hpp"
#include "proxy/net/pipe.hpp"

namespace towline::pump {

// A pool of pipes for splicing. A borrower keeps a pipe only while bytes are in it.
class PipePool {
 public:
  struct GiveBack {
    void operator()(net::Pipe* pipe) const { pool->take_back(std::unique_ptr<net::Pipe>(pipe)); }
    PipePool* pool;
  };
  using Lease = std::unique_ptr<net::Pipe, GiveBack>;

  // With a `limit` of zero nothing is spliced.
  PipePool(event::Loop& loop, std::size_t limit) : loop_(loop), max_(limit), shortage_log_(loop) {}

  // Returns null when no pipe is available; the caller copies instead.
  Lease borrow();
  void set_max(std::size_t limit) { max_ = limit; }
  void close_idle() { idle_.clear(); }
  void set_shortages(std::uint64_t count) { shortages_ = count; }

  // Whether borrow() is worth a try.
  [[nodiscard]] bool has_spare() const { return !idle_.empty() || (lent_ < max_ && loop_.now() >= next_open_); }
  [[nodiscard]] bool enabled() const { return max_ > 0; }
  [[nodiscard]] std::size_t lent() const { return lent_; }
  [[nodiscard]] std::size_t idle() const { return idle_.size(); }
  // How often a caller had to copy because no pipe was available.
  [[nodiscard]] std::uint64_t shortages() const { return shortages_; }

 private:
  std::unique_ptr<net::Pipe> open();
  void take_back(std::unique_ptr<net::Pipe> pipe);

  event::Loop& loop_;
  std::size_t max_;
  std::size_t lent_ = 0;
  std::uint64_t shortages_ = 0;
  std::vector<std::unique_ptr<net::Pipe>> idle_;
  Duration next_open_{0};
  log::Throttle shortage_log_;
};

}  // namespace towline::pump
