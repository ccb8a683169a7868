#pragma once

#include <span>

#include "proxy/cluster/fix_advice.hpp"
#include "proxy/cluster/probe.hpp"
#include "proxy/cluster/report.hpp"

// What probes mean.
namespace towline::cluster {

// What stops working without a server in that role.
Uses uses_of(PortRole role);

// One port, at each address of a name. With an `excuse`, which says why, it may be out of use.
Check judge_port(std::uint16_t port, std::span<const Probe> probes, const std::string& excuse,
                 Distribution distribution);
// The usual one.
std::string excuse_for(PortRole role);
// For a port whose certificate is not from the API's CA.
Check wrong_cluster(const Probe& probe);

// Its names, then its dates.
std::vector<Check> judge_certificate(const tls::Certificate& certificate, PortRole role, const FixAdvice& advice,
                                     bool clients_verify_other_name);

bool is_in_date(const tls::Certificate& certificate);

}  // namespace towline::cluster
