#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "proxy/event/timer.hpp"
#include "proxy/pump/transfer.hpp"
#include "proxy/workers/yield_budget.hpp"

namespace towline::workers {

// When the main loop last relayed a small message. Any thread may ask.
class SmallMessages {
 public:
  void record(Duration now) { last_.store(now, std::memory_order_relaxed); }
  [[nodiscard]] bool lately(Duration now) const { return now - last_.load(std::memory_order_relaxed) < Duration{100}; }

 private:
  std::atomic<Duration> last_ = Duration{0};
};

// What the main loop may do with a transfer that a worker has.
class Remote {
 public:
  // As of the transfer's last run.
  [[nodiscard]] virtual pump::Progress progress() const = 0;
  // Asks the worker to send the transfer back.
  virtual void recall() = 0;

 protected:
  ~Remote() = default;
};

// A thread with a loop of its own, which owns the transfers that are moved to it. It sends one back when that has moved
// no bulk for a moment, or needs the main loop; and twice a second in any case, so that the workers' loads even out and
// a tunnel can run its timeouts. The public calls are for the main loop, and only the destructor waits.
class Worker {
 public:
  // `again` says that the transfer is back only because its time was up.
  using OnReturn = std::move_only_function<void(std::unique_ptr<pump::Transfer> transfer, bool again)>;

  // Null if the system has no thread or descriptors for one.
  static std::unique_ptr<Worker> start(pump::Resources& main, const SmallMessages& messages);
  Worker(std::unique_ptr<event::Loop> loop, pump::Resources& main, const SmallMessages& messages);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // `transfer` must be able to move. `on_return` is called on the main loop, before the transfer has rejoined it.
  std::shared_ptr<Remote> take(std::unique_ptr<pump::Transfer> transfer, OnReturn on_return);
  void recall_all();
  // Runs `task` on the main loop, once the worker has dealt with all that it has been asked so far.
  void call_when_caught_up(event::Task task);
  [[nodiscard]] std::size_t load() const { return load_; }

 private:
  class Stay;

  void review();
  void give_way(pump::Moved moved);

  // Both threads use these.
  std::shared_ptr<event::Mailbox> to_worker_;
  std::shared_ptr<event::Mailbox> to_main_;
  const SmallMessages& messages_;

  // Only the worker's thread uses these, while it runs.
  std::unique_ptr<event::Loop> loop_;
  pump::Resources resources_;
  std::vector<std::shared_ptr<Stay>> stays_;
  event::Timer review_;
  YieldBudget yields_;

  // Only the main loop uses these.
  std::size_t load_ = 0;
  std::thread thread_;
};

}  // namespace towline::workers
