#include "proxy/cluster/distributions/rancher.hpp"
#include "proxy/cluster/distributions/table.hpp"

namespace towline::cluster::rke2 {
namespace {

constexpr rancher::Server kServer{.name = "rke2", .restart = "systemctl restart rke2-server"};

constexpr PortRole kSupervisor{
    .name = "RKE2's supervisor",
    .use = Use::join,
    .health_path = "/ping",
    .has_certificate = [](const tls::Certificate& shown) { return shown.common_name() == "rke2"; },
    .issuer = PortRole::Issuer::cluster,
    .needed = true,
    .when_silent = "without RKE2's supervisor, no node can join"};

}  // namespace

Distribution describe() {
  return {.name = kServer.name,
          .ports = {port_at(kApiPort, kApiServer), port_at(rancher::kSupervisorPort, kSupervisor)},
          .version_mark = "+rke2",
          .has_certificate = [](const tls::Certificate& api) { return api.issuer().starts_with("rke2-server-ca"); },
          .names_fix = [](const RelayAddress& relay, const tls::Certificate&) { return kServer.names_fix(relay); },
          .renewal_command = kServer.restart,
          .endpoints_fix = [](const RelayAddress& relay) { return kServer.endpoints_fix(relay); }};
}

}  // namespace towline::cluster::rke2
