#pragma once

#include "proxy/cli/serve.hpp"
#include "proxy/cluster/doctor/doctor.hpp"
#include "proxy/event/program.hpp"
#include "proxy/event/timer.hpp"
#include "proxy/event/work.hpp"

namespace towline::cli {

struct SupervisorOptions {
  std::vector<std::string> command;
  cluster::DoctorOptions options;           // its first port is the API's
  IpAddress bound;                          // the relay's local address, tried if options.host cannot be reached
  std::optional<config::KubeOptions> kube;  // doctor's kubeconfig, which the command may have yet to create
  std::string success;                      // printed after the command has succeeded
  bool once = false;
};

// Runs bootstrap's command beside the relay, and doctor when the API answers. It prints from an event::Work, off the
// loop's thread, since writing to a terminal can block.
class Supervisor final : public server::ServerTask {
 public:
  // `code` gets the command's exit code.
  Supervisor(event::Loop& loop, SupervisorOptions plan, std::function<void()> stop, std::optional<int>& code);

  Result<void> start();
  bool handles(event::Stop stop) override;

 private:
  void on_exit(int code);
  void step();
  void on_report(const std::optional<cluster::Report>& report, bool concluded);

  event::Loop& loop_;
  SupervisorOptions plan_;
  std::function<void()> stop_;
  std::optional<int>& code_;
  std::unique_ptr<event::ChildProcess> child_;
  std::optional<cluster::Report> shown_;
  int failures_ = 0;
  bool interrupted_ = false;
  bool concluded_ = false;
  bool over_ = false;
  event::Work work_;
  event::Timer pause_;
};

}  // namespace towline::cli
