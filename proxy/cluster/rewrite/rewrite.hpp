#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/target.hpp"
#include "proxy/base/ip.hpp"
#include "proxy/cluster/ports.hpp"

namespace towline::cluster {

struct RewriteRequest {
  std::string file;  // the path, for messages and to recognise k3s's and RKE2's files
  config::HostTarget address;
  std::string context;                   // of a kubeconfig or a talosconfig; empty for the current one
  std::string controller;                // a Juju controller; empty for the current one
  bool for_wsl = false;                  // the controller is known to run in WSL
  std::vector<IpAddress> wsl_addresses;  // this host's, in the order of its interfaces, if it is a WSL guest
};

// The kinds of configuration file that `bootstrap` accepts, and `other` for the rest.
enum class FileKind : std::uint8_t { other, k0s, kubeadm };

struct Rewritten {
  FileKind kind = FileKind::other;
  std::string text;
  std::vector<std::string> changes;
  std::vector<Problem> warnings;
  std::map<PortRole, config::PortMap> ports;  // the ports that a cluster's configuration sets
  bool replaces_cluster_config = false;       // applying the file would discard a running cluster's configuration
};

struct RewriteError {
  Problem problem;
  bool by_hand = false;  // the file is valid, and the fix lists the changes to make by hand
};

// Recognises what kind of file `text` is, and rewrites it to point at `request.address`.
std::expected<Rewritten, RewriteError> rewrite(const std::string& text, const RewriteRequest& request);

}  // namespace towline::cluster
