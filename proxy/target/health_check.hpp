#pragma once

#include <functional>
#include <list>

#include "config/health.hpp"
#include "proxy/target/local_addresses.hpp"
#include "proxy/target/target.hpp"

namespace towline::target {

struct CheckFailure {
  Candidate candidate;
  bool silent = false;   // the check timed out: the target may still accept, and never answer
  bool certain = false;  // this is its second failure in a row
};

// Checks every destination of one target, in rounds.
class HealthCheck {
 public:
  struct Options {
    config::HealthConfig health;
    Duration interval{0};
    std::string server;  // for TLS, and as the Host header
  };

  // `on_check_failure` is called after each check that fails.
  HealthCheck(event::Loop& loop, std::shared_ptr<Target> target, const LocalAddresses& local_addresses, Options options,
              std::function<void(const CheckFailure&)> on_check_failure);
  ~HealthCheck();

  // Starts the checks. Does nothing if they are running.
  void start();
  void stop();

 private:
  class Probe;

  void begin_round();
  void end_round();
  void record_result(const Destination& destination, std::string_view fault, bool silent, bool replied);

  event::Loop& loop_;
  std::shared_ptr<Target> target_;
  const LocalAddresses& local_addresses_;
  Options options_;
  std::function<void(const CheckFailure&)> on_check_failure_;
  std::list<Probe> probes_;
  Duration waited_{0};  // time spent waiting for the first look-up
  event::Timer timer_;
};

}  // namespace towline::target
