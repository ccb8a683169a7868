#pragma once

#include <span>

#include "proxy/cluster/distribution.hpp"
#include "proxy/cluster/probe.hpp"
#include "proxy/cluster/report.hpp"

// What probes mean.
namespace towline::cluster {

// One port, at each address of a name. Unless it is `required`, it may be out of use.
Check judge_port(std::uint16_t port, std::span<const Probe> probes, bool required, Distribution distribution);

// Its names, then its dates.
std::vector<Check> judge_certificate(const tls::Certificate& certificate, Role role, const Remedies& remedies);

bool is_in_date(const tls::Certificate& certificate);

}  // namespace towline::cluster
