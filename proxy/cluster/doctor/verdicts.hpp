#pragma once

#include <span>

#include "proxy/cluster/doctor/probe.hpp"
#include "proxy/cluster/doctor/report.hpp"
#include "proxy/cluster/fix_advice.hpp"

// Turns the results of probes into doctor's checks.
namespace towline::cluster {

// What stops working without a server in that role.
Uses uses_of(PortRole role);

// Judges one port by its probes at each of the name's addresses. If none answers, that is a failure, or a note if
// `excuse` says why the port may be unused.
Check judge_port(std::uint16_t port, std::span<const Probe> probes, const std::string& excuse,
                 Distribution distribution);
// The default `excuse` for judge_port(): why a port in this role may be unused.
std::string excuse_for(PortRole role);
// The failed check for a port whose certificate is not from the API's CA.
Check wrong_cluster(const Probe& probe);

// Checks that the certificate names the relay, unless it is Juju's, and then that it is in date.
std::vector<Check> judge_certificate(const tls::Certificate& certificate, PortRole role, const FixAdvice& advice,
                                     bool clients_verify_other_name);

bool is_in_date(const tls::Certificate& certificate);

}  // namespace towline::cluster
