#pragma once

#include <optional>
#include <string>
#include <vector>

#include "proxy/service/service.hpp"

namespace towline::service {

using Command = std::vector<std::string>;

// The netsh commands that let the exposed ports through Windows Defender Firewall. All rules have the service's
// name, so one command removes them. `wsl_network` is the subnet that WSL has recorded for its guests, if any.
std::vector<Command> add_firewall_rules(const ServiceSpec& spec, const std::string& program,
                                        const std::optional<CidrRange>& wsl_network);
// The netsh commands that remove the service's rules, and also the rules that Windows made for the program at its
// firewall prompt, since a blocking rule would override ours.
std::vector<Command> delete_firewall_rules(const std::string& name, const std::string& program);

}  // namespace towline::service
