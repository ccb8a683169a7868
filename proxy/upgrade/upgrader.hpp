#pragma once

#include "proxy/event/stop_signals.hpp"
#include "proxy/event/timer.hpp"
#include "proxy/event/work.hpp"
#include "proxy/upgrade/successor.hpp"
#include "proxy/workers/pool.hpp"

namespace towline::upgrade {

// Replaces this process's program. It first asks the new one, off the loop, whether it can take over. It then
// recalls all transfers from the workers, and stops the loop, so that no callback is under way. The Server then calls
// hand_over(). One upgrade runs at a time.
class Upgrader {
 public:
  // Called only on failure: after a success, this program is gone.
  using Failed = std::function<void(const Problem&)>;

  class Callbacks {
   public:
    // Why the process cannot become `successor` now, if it cannot.
    [[nodiscard]] virtual Result<void> may_upgrade(const Successor& successor) const = 0;
    // Calls `then` once no worker has a transfer, which stays so while it keeps its argument.
    virtual void recall_transfers(std::function<void(workers::Pool::Recall)> then) = 0;
    // Nobody else notices this. announce_upgrade() then tells the peers of the tunnels.
    virtual Result<Handover> save() = 0;
    virtual void announce_upgrade() = 0;

   protected:
    ~Callbacks() = default;
  };

  // `arguments` are those that this program was started with, and `file` its configuration, if any.
  Upgrader(event::Loop& loop, route::ListenerRegistry& listeners, std::vector<std::string> arguments, std::string file,
           Callbacks& owner);

  // `command` is the program and its arguments. If it is empty, they stay as they are. Only with `force` may
  // streams be cut.
  void request(std::vector<std::string> command, bool force, Failed failed);
  // Tells `done` the streams that an upgrade would cut now, whatever the next configuration.
  void find_streams_at_risk(std::function<void(const Result<std::vector<std::string>>&)> done);
  // Whether this has stopped the loop.
  [[nodiscard]] bool ready() const { return blocked_ && !timer_.running(); }
  // Returns only on failure, and then the loop can run again.
  void hand_over(const event::StopSignals& signals);

 private:
  [[nodiscard]] std::string stamps() const;
  void on_answer(const Result<Successor>& answer);
  Problem try_hand_over(const event::StopSignals& signals);
  void fail(const Problem& found);

  route::ListenerRegistry& listeners_;
  std::vector<std::string> own_command_;
  std::string file_;
  Callbacks& owner_;
  std::vector<std::string> command_;  // empty unless an upgrade is under way
  bool force_ = false;
  Successor successor_;
  std::string checked_stamps_;
  Failed failed_;
  workers::Pool::Recall recall_;
  std::optional<os::BlockedSignals> blocked_;
  event::Work checker_;
  event::Timer timer_;
};

}  // namespace towline::upgrade
