#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/target.hpp"
#include "proxy/base/ip.hpp"
#include "proxy/cluster/ports.hpp"

namespace towline::cluster {

struct RewriteRequest {
  std::string file;  // for messages
  config::HostTarget address;
  std::string context;                   // of a kubeconfig or a talosconfig; empty for the current one
  std::string controller;                // of Juju's; empty for the current one
  bool for_wsl = false;                  // the controller is known to run in WSL
  std::vector<IpAddress> wsl_addresses;  // this host's, if it is a WSL guest
};

// Those that `bootstrap` takes.
enum class FileKind : std::uint8_t { other, k0s, kubeadm };

struct Rewritten {
  FileKind kind = FileKind::other;
  std::string text;
  std::vector<std::string> changes;
  std::vector<Problem> warnings;
  std::map<PortRole, config::PortMap> ports;  // those that a cluster's configuration sets
  bool replaces_cluster_config = false;       // applying it would discard what a running cluster has
};

struct RewriteError {
  Problem problem;
  bool by_hand = false;  // the file is sound, and the fix lists the changes
};

// Recognises `text`, and points it at the address.
std::expected<Rewritten, RewriteError> rewrite(const std::string& text, const RewriteRequest& request);

}  // namespace towline::cluster
