#pragma once

#include <map>

#include "proxy/net/firewall_windows.hpp"
#include "proxy/net/ip_tables_windows.hpp"
#include "proxy/wsl_doctor/wsl_doctor.hpp"

namespace towline::wsl_doctor {

using Check = cluster::Check;
using Checks = std::vector<Check>;
using Subject = cluster::Subject;

// A port that should lead to the guest, and the towline that listens on it, if one does.
struct Port {
  config::PortMap map;
  std::uint32_t process = 0;
  IpAddress bound;
};

// What the guest says of itself: the lines of some files, by their paths, and some words under names of their own.
class GuestFacts {
 public:
  // Prints what the constructor reads.
  static std::string script(std::span<const Port> ports);
  explicit GuestFacts(std::string_view output);

  [[nodiscard]] std::vector<std::string> lines(const std::string& name) const;
  [[nodiscard]] std::string line(const std::string& name) const;

 private:
  std::multimap<std::string, std::string> lines_;
};

// What keeps Kubernetes from starting in a distro as it comes.
Checks check_guest(const GuestFacts& facts, std::span<const Port> ports);

Check check_route(const IpAddress& guest, std::span<const win32::Adapter> adapters);
Check check_mtu(const GuestFacts& facts, const win32::Adapter& lan);
// That a towline has each port, and that no other program takes its clients.
Checks check_ports(std::span<const Port> ports, const std::string& target);

// `program` is the path of the towline that listens on `ports`.
Check check_firewall(const win32::Firewall& firewall, bool on_public_network, const std::string& program,
                     std::span<const Port> ports);

// These two send real bytes, with perl in the guest.
Check check_host_to_guest(const std::string& distro, const IpAddress& guest);
Check check_guest_to_host(const std::string& distro, const Endpoint& relay);

}  // namespace towline::wsl_doctor
