#pragma once

#include "proxy/cluster/doctor/doctor.hpp"
#include "proxy/server/server_task.hpp"

namespace towline::cli {

struct SupervisorOptions {
  std::vector<std::string> command;
  cluster::DoctorOptions options;           // its first port is the API's
  IpAddress bound;                          // the relay's local address, tried if options.host cannot be reached
  std::optional<config::KubeOptions> kube;  // doctor's kubeconfig, which the command may have yet to create
  std::string success;                      // printed after the command has succeeded
  bool once = false;
};

// Runs bootstrap's command beside the relay, and doctor when the API answers. `code` gets the command's exit code.
Result<std::unique_ptr<server::ServerTask>> supervise(event::Loop& loop, SupervisorOptions plan,
                                                      std::function<void()> stop, std::optional<int>& code);

}  // namespace towline::cli
