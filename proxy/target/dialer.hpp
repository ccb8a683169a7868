#pragma once

#include <memory>
#include <vector>

#include "proxy/event/timer.hpp"
#include "proxy/net/socket.hpp"
#include "proxy/target/load_balancer.hpp"

namespace towline::target {

// Finds a connection for one client. A round tries every address of the pool, and rounds repeat until `hold` is
// over. Nothing waits for a silent address, but the attempts of the first round are always seen to their end.
class Dialer final : net::SocketCallbacks {
 public:
  class Callbacks {
   public:
    // Both can come from within start(), redial() or refused(). The Dialer must outlive them.
    virtual void on_dialled(std::unique_ptr<net::Socket> socket) = 0;
    virtual void on_dial_failed() = 0;

   protected:
    ~Callbacks() = default;
  };

  Dialer(event::Loop& loop, LoadBalancer& balancer, Duration hold, const ClientInfo& client_info, Callbacks& owner);

  void start();
  // With a first round again, whatever is left of `hold`.
  void start_over();
  // The target that was dialled has hung up without a byte: go on with the next one.
  void redial(std::string_view reason);
  // How it ended for a socket whose reach was pending. After a refusal the next target is dialled.
  void reached() const;
  void refused(std::string_view reason);
  // The target that was dialled works.
  void confirm() const;
  // Makes the hold end now.
  void stop_holding();
  void cancel();

  // Valid after on_dialled().
  [[nodiscard]] const Candidate& chosen() const { return chosen_; }

 private:
  struct Attempt {
    std::unique_ptr<net::Socket> socket;
    Candidate candidate;
    Duration expires;
    bool first_round = false;
  };

  void on_ready() override;
  void on_timer();
  void launch();
  bool attempt(const Candidate& candidate);
  void next_target();
  void win(std::vector<Attempt>::iterator winner);
  void wait();
  [[nodiscard]] bool may_launch() const { return first_round_ || loop_.now() < deadline_; }

  event::Loop& loop_;
  LoadBalancer& balancer_;
  Callbacks& owner_;
  ClientInfo client_info_;
  event::Timer timer_;
  Duration started_;
  Duration deadline_;
  Duration pause_;
  Duration next_launch_{0};
  std::vector<Candidate> untried_;  // of this round, last first
  std::vector<Attempt> attempts_;   // oldest first
  Candidate chosen_;
  bool first_round_ = true;
};

}  // namespace towline::target
