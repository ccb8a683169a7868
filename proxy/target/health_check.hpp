#pragma once

#include <functional>
#include <list>

#include "config/health.hpp"
#include "proxy/http/exchange.hpp"
#include "proxy/target/local_addresses.hpp"
#include "proxy/target/target.hpp"

namespace towline::target {

struct Fall {
  Candidate candidate;
  bool silent = false;   // it may still accept, and never answer
  bool certain = false;  // this is its second failure in a row
};

// Checks every place of one target, in rounds.
class HealthCheck {
 public:
  struct Setting {
    config::Health health;
    Duration interval{0};
    std::string server;  // for TLS, and as the Host header
  };

  // `on_fall` is called after each check that fails.
  HealthCheck(io::Loop& loop, std::shared_ptr<Target> target, const ThisHost& this_host, Setting setting,
              std::function<void(const Fall&)> on_fall);

  // Repeating it does nothing.
  void start();
  void stop();

 private:
  class Probe final : io::Observer {
   public:
    Probe(HealthCheck& check, Place place, std::unique_ptr<io::Socket> socket);
    Probe(const Probe&) = delete;
    Probe& operator=(const Probe&) = delete;
    ~Probe();

    [[nodiscard]] bool done() const { return done_; }
    void finish(std::string_view fault, bool silent = false);

   private:
    void on_ready() override;
    void on_connected();

    HealthCheck& check_;
    Place place_;
    std::unique_ptr<io::Socket> socket_;
    std::unique_ptr<http::Exchange> exchange_;
    bool announced_ = false;
    bool done_ = false;
  };

  void begin_round();
  void end_round();
  void note(const Place& place, std::string_view fault, bool silent, bool replied);

  io::Loop& loop_;
  std::shared_ptr<Target> target_;
  const ThisHost& this_host_;
  Setting setting_;
  std::function<void(const Fall&)> on_fall_;
  std::list<Probe> probes_;
  Duration waited_{0};  // for a first look-up
  io::Timer timer_;
};

}  // namespace towline::target
