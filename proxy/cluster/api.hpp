#pragma once

#include "proxy/cluster/fix_advice.hpp"
#include "proxy/cluster/probe.hpp"
#include "proxy/cluster/report.hpp"
#include "proxy/kube/credentials.hpp"

namespace towline::cluster {

// An API server that answers from here. All of this blocks.
struct Api {
  // With the kubeconfig's credentials, once log_in() has succeeded.
  [[nodiscard]] http::ExchangeResult get(const std::string& path, const Deadline& deadline) const;
  // Checks the kubeconfig's CA and credentials. It needs one.
  Check log_in(const Deadline& deadline);

  FixAdvice advice;
  tls::Certificate certificate;
  std::optional<kube::Kubeconfig> kubeconfig;
  bool on_relay_host = false;
  std::optional<kube::ApiAccess> access;
};

constexpr std::string_view kNotChecked = "not checked: ";

// What a check comes to when its request was not granted: a note if RBAC denies it, and otherwise a failure.
Check not_checked(Check check, const http::ExchangeResult& outcome, std::string_view verb, std::string_view resource,
                  std::string_view space);

}  // namespace towline::cluster
