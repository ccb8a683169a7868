#pragma once

#include <deque>
#include <list>
#include <set>

#include "proxy/target/dialer.hpp"

namespace towline::target {

// Dials targets once, a few at a time, to learn whether they answer.
class Prober {
 public:
  Prober(event::Loop& loop, const LocalAddresses& local_addresses, std::size_t at_once)
      : loop_(loop), local_addresses_(local_addresses), at_once_(at_once), timer_(loop, [this] { launch(); }) {}

  // Queues `target` for a probe, unless it is already queued or being probed.
  void add(const std::shared_ptr<Target>& target);

 private:
  class Probe final : Dialer::Callbacks, net::SocketCallbacks {
   public:
    Probe(Prober& prober, std::shared_ptr<Target> target);
    void start() { dialer_.start(); }

   private:
    void on_dialled(std::unique_ptr<net::Socket> socket) override;
    void on_dial_failed() override;
    void on_ready() override;
    void finish();

    Prober& prober_;
    std::shared_ptr<Target> target_;
    LoadBalancer balancer_;
    Dialer dialer_;
    std::unique_ptr<net::Socket> socket_;
  };

  using Weak = std::weak_ptr<Target>;

  void launch();

  event::Loop& loop_;
  const LocalAddresses& local_addresses_;
  std::size_t at_once_;
  event::Timer timer_;
  std::set<Weak, std::owner_less<>> unfinished_;
  std::deque<Weak> waiting_;
  std::vector<Weak> unresolved_;  // targets to dial once they have an address
  std::list<Probe> probes_;
};

}  // namespace towline::target
