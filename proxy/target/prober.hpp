#pragma once

#include <deque>
#include <list>
#include <set>

#include "proxy/target/dialer.hpp"

namespace towline::target {

// Dials targets once, a few at a time, to learn whether they answer.
class Survey {
 public:
  Survey(io::Loop& loop, const ThisHost& this_host, std::size_t at_once)
      : loop_(loop), this_host_(this_host), at_once_(at_once), timer_(loop, [this] { launch(); }) {}

  // Unless it has yet to finish with that one.
  void add(const std::shared_ptr<Target>& target);

 private:
  class Probe final : Dial::Owner, io::Observer {
   public:
    Probe(Survey& survey, std::shared_ptr<Target> target);
    [[nodiscard]] bool done() const { return done_; }

   private:
    void on_dialled(std::unique_ptr<io::Socket> socket) override;
    void on_dial_failed() override;
    void on_ready() override;
    void finish();

    Survey& survey_;
    std::shared_ptr<Target> target_;
    Pool pool_;
    Dial dial_;
    std::unique_ptr<io::Socket> socket_;
    bool done_ = false;
  };

  using Weak = std::weak_ptr<Target>;

  void launch();

  io::Loop& loop_;
  const ThisHost& this_host_;
  std::size_t at_once_;
  io::Timer timer_;
  std::set<Weak, std::owner_less<>> unfinished_;
  std::deque<Weak> waiting_;
  std::vector<Weak> unresolved_;  // they are dialled once they have an address
  std::list<Probe> probes_;
};

}  // namespace towline::target
