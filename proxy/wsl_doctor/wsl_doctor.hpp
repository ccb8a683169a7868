#pragma once

#include "config/config.hpp"
#include "proxy/cluster/doctor/report.hpp"

// `towline doctor wsl`: checks the way from the LAN, through this Windows host, to its WSL guest.
namespace towline::wsl_doctor {

struct Options {
  config::WslTarget guest;
  std::vector<config::PortMap> ports;  // empty for those of the running relays
  std::string version;                 // towline's
};

// Starts the distro if it is stopped, and blocks. Fails only where this is not Windows.
Result<cluster::Report> examine(const Options& options);

}  // namespace towline::wsl_doctor
