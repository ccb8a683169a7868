#pragma once

#include <deque>
#include <list>

#include "proxy/target/dial.hpp"

namespace towline::target {

// Dials each target once, a few at a time, so that the log says whether it answers.
class Survey {
 public:
  Survey(io::Loop& loop, const ThisHost& this_host, std::size_t at_once)
      : loop_(loop), this_host_(this_host), at_once_(at_once), timer_(loop, [this] { launch(); }) {}

  void add(Target& target);

 private:
  class Probe final : Dial::Owner {
   public:
    Probe(Survey& survey, Target& target);
    [[nodiscard]] bool done() const { return done_; }

   private:
    void on_dialled(std::unique_ptr<io::Socket> socket) override;
    void on_dial_failed() override;
    void finish();

    Survey& survey_;
    Pool pool_;
    Dial dial_;
    bool done_ = false;
  };

  void launch();

  io::Loop& loop_;
  const ThisHost& this_host_;
  std::size_t at_once_;
  io::Timer timer_;
  std::deque<Target*> waiting_;
  std::vector<Target*> unresolved_;  // they are dialled once they have an address
  std::list<Probe> probes_;
};

}  // namespace towline::target
