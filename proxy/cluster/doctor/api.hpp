#pragma once

#include "proxy/cluster/doctor/probe.hpp"
#include "proxy/cluster/doctor/report.hpp"
#include "proxy/cluster/fix_advice.hpp"
#include "proxy/kube/credentials.hpp"

namespace towline::cluster {

// An API server that answers from this host. Its methods block.
struct Api {
  // Sends a GET: with the kubeconfig's credentials once log_in() has succeeded, and otherwise without any.
  [[nodiscard]] http::ExchangeResult get(const std::string& path, const Deadline& deadline) const;
  // Checks the kubeconfig's CA and credentials, and sets `access` if they work. `kubeconfig` must be set.
  Check log_in(const Deadline& deadline);
  // Sets `only_by_name`, and returns a note if it holds.
  std::optional<Check> detect_routing_by_name(const Deadline& deadline);

  FixAdvice advice;
  tls::Certificate certificate;
  std::optional<kube::Kubeconfig> kubeconfig;
  bool on_relay_host = false;
  std::optional<kube::ApiAccess> access;
  bool only_by_name = false;  // a client that dials the address, and so sends no name, does not get this cluster
};

constexpr const char* kNameCannotHelp =
    "For pods beyond the relay, give this cluster a route without `sni`: on this port, or on a port or address of its "
    "own.";
constexpr std::string_view kNotChecked = "not checked: ";

// Marks `check` as not checked because its request failed: a note if RBAC denied it, and otherwise a failure.
Check not_checked(Check check, const http::ExchangeResult& outcome, std::string_view verb, std::string_view resource,
                  std::string_view space);

}  // namespace towline::cluster
