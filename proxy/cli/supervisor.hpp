#pragma once

#include "proxy/cli/serve.hpp"
#include "proxy/cluster/doctor.hpp"
#include "proxy/event/program.hpp"
#include "proxy/event/timer.hpp"
#include "proxy/event/work.hpp"

namespace towline::cli {

struct Supervision {
  std::vector<std::string> command;
  cluster::Examination examination;  // its first port is the API's
  config::IpAddress bound;           // where the relay can be reached if the address cannot
  std::optional<config::Kube> kube;  // for doctor; the command may be what makes it
  std::string success;               // printed last
  bool once = false;
};

// Runs bootstrap's command beside the relay, and doctor when the API answers. It prints from a Job, since a terminal
// can block.
class Supervisor final : public Companion {
 public:
  // `code` gets the command's exit code.
  Supervisor(io::Loop& loop, Supervision plan, std::function<void()> stop, std::optional<int>& code);

  Result<void> start();
  bool takes(io::Stop stop) override;

 private:
  void on_exit(int code);
  void step();
  void take(const std::optional<cluster::Report>& report, bool concluded);

  io::Loop& loop_;
  Supervision plan_;
  std::function<void()> stop_;
  std::optional<int>& code_;
  std::unique_ptr<io::Child> child_;
  std::optional<cluster::Report> shown_;
  int failures_ = 0;
  bool interrupted_ = false;
  bool concluded_ = false;
  bool over_ = false;
  io::Job job_;
  io::Timer pause_;
};

}  // namespace towline::cli
