#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "proxy/event/timer.hpp"
#include "proxy/target/load_balancer.hpp"

namespace towline::target {

// Connects one client to a target. A round tries every destination of the load balancer, and rounds repeat until `hold`
// is over. A silent address does not block the next one. The first round always finishes, even after `hold`.
// Each later round waits for its turn in the port's RetryQueue.
class Dialer final : net::SocketCallbacks {
 public:
  class Callbacks {
   public:
    // Either can be called from within start(), redial() or refused(). Neither may destroy the Dialer.
    virtual void on_dialled(std::unique_ptr<net::Socket> socket) = 0;
    virtual void on_dial_failed() = 0;

   protected:
    ~Callbacks() = default;
  };

  struct Hold {
    Duration limit{0};
    bool for_closed_port = true;  // if not, it lasts only while every target is absent
  };

  Dialer(event::Loop& loop, LoadBalancer& balancer, Hold hold, const ClientInfo& client_info, Callbacks& owner);
  Dialer(const Dialer&) = delete;
  Dialer& operator=(const Dialer&) = delete;
  ~Dialer() { leave_queue(); }

  void start();
  // Starts again with a new first round, so every destination is tried even if `hold` is over.
  void start_over();
  // Records that the chosen target hung up without sending a byte, and goes on to the next one.
  void redial(std::string_view reason);
  // Record the result for a socket whose connect state was pending. refused() goes on to the next target.
  void reached() const;
  void refused(std::string_view reason);
  // Records that the chosen target works.
  void confirm() const;
  // Makes the hold end now.
  void stop_holding();
  void cancel();

  [[nodiscard]] const ClientInfo& client_info() const { return client_info_; }
  // Valid after on_dialled().
  [[nodiscard]] const Candidate& chosen() const { return chosen_; }

 private:
  template <class>
  friend struct upgrade::Conversion;

  struct Attempt {
    std::unique_ptr<net::Socket> socket;
    Candidate candidate;
    Duration expires;
    bool first_round = false;
  };

  void on_ready() override;
  void resume();
  void leave_queue();
  void on_timer();
  void launch();
  bool attempt(const Candidate& candidate);
  void next_target();
  void win(std::vector<Attempt>::iterator winner);
  void wait();
  [[nodiscard]] bool may_launch() const { return first_round_ || loop_.now() < deadline_; }
  [[nodiscard]] bool hold_is_over() const {
    return !may_launch() && std::ranges::none_of(attempts_, &Attempt::first_round);
  }

  event::Loop& loop_;
  LoadBalancer& balancer_;
  Callbacks& owner_;
  ClientInfo client_info_;
  event::Timer timer_;
  Duration started_;
  Duration deadline_;
  Duration pause_;
  Duration round_began_{0};
  Duration next_launch_{0};
  std::optional<RetryQueue::Position> queued_;
  std::vector<Candidate> untried_;  // left in this round; the next one is at the back
  std::vector<Attempt> attempts_;   // oldest first
  Candidate chosen_;
  bool first_round_ = true;
  bool holds_for_closed_port_;
  bool last_round_ = false;  // unless its targets turn out to be absent
};

}  // namespace towline::target
