#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "proxy/event/mailbox.hpp"
#include "proxy/net/offload.hpp"

namespace towline::pump {

// Threads with a loop each, which take bulk streams off the main loop. They start when first needed. A stream comes
// back when it has moved no bulk for a moment, or needs the main loop; and twice a second in any case, so that the
// threads' loads even out and a tunnel can run its timeouts.
class PumpThreads {
 public:
  // What each thread's loop takes.
  static constexpr std::size_t kDescriptorsEach = 6;

  // A stream that may be offloaded. The steps are those of net::Offloadable.
  class Job {
   public:
    // Returns false, and changes nothing, if the stream cannot leave now.
    virtual bool leave_main_loop() = 0;
    virtual void join_pump_thread(event::Loop& loop, std::span<char> buffer) = 0;
    // For the pump thread: whether bulk has moved since the last call, or waits for its turn.
    virtual bool still_bulk() = 0;
    virtual void leave_pump_thread() = 0;
    virtual void rejoin_main_loop() = 0;
    // The last call, also if the stream has never left. `again` says that it came back only because its time was up.
    virtual void on_offload_over(bool again) = 0;

   protected:
    ~Job() = default;
  };

  PumpThreads(event::Loop& loop, std::size_t limit);
  PumpThreads(const PumpThreads&) = delete;
  PumpThreads& operator=(const PumpThreads&) = delete;
  // Every stream must be back.
  ~PumpThreads();

  // Offloads `job` once the running callback has returned, unless the result has been dropped by then. After that,
  // recall it before dropping it. Null if no thread can be had.
  std::shared_ptr<net::Offload> offer(Job& job);

  void record_small_message();
  // Whether the main loop has relayed one lately. Safe from any thread.
  [[nodiscard]] bool beside_small_messages() const;

 private:
  class Stay;
  class Thread;

  Thread* least_loaded();

  event::Loop& loop_;
  std::size_t limit_;
  std::size_t limit_beside_messages_;
  Duration next_start_{0};
  std::atomic<Duration> small_message_at_ = Duration{0};  // by the steady clock
  std::unique_ptr<event::Mailbox> mailbox_;
  std::vector<std::unique_ptr<Thread>> threads_;
};

}  // namespace towline::pump
