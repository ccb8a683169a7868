#pragma once

#include <span>

#include "proxy/cluster/distribution.hpp"
#include "proxy/cluster/doctor/probe.hpp"
#include "proxy/cluster/doctor/report.hpp"

// Turns the results of probes into doctor's checks.
namespace towline::cluster {

// Judges one port by its probes at each of the name's addresses. If none answers, that is a failure, or a note if
// `excuse` says why the port may be unused.
Check judge_port(std::span<const Probe> probes, const std::string& excuse, const Distribution& distribution);
// The failed check for a port whose certificate is not from the API's CA.
Check wrong_cluster(const Probe& probe);

// Checks that the certificate names the relay, unless its server stands alone, and then that it is in date.
std::vector<Check> judge_certificate(const tls::Certificate& certificate, const PortRole& role,
                                     const RelayAddress& relay, const Distribution& distribution,
                                     bool clients_verify_other_name);

bool is_in_date(const tls::Certificate& certificate);

}  // namespace towline::cluster
