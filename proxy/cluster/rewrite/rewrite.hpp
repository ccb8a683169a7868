#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "config/target.hpp"
#include "proxy/base/ip.hpp"
#include "proxy/cluster/ports.hpp"

namespace towline::cluster {

struct RewriteError {
  Problem problem;
  bool by_hand = false;  // the file is valid, and the fix lists the changes to make by hand
};

struct RewriteRequest {
  // An error that starts with the file's name.
  [[nodiscard]] std::unexpected<RewriteError> refuse(const std::string& what, std::string fix,
                                                     bool by_hand = false) const {
    return std::unexpected(
        RewriteError{.problem = {.what = located(file, what), .fix = std::move(fix)}, .by_hand = by_hand});
  }

  std::string file;  // the path, for messages and to recognise k3s's and RKE2's files
  config::HostTarget address;
  std::string context;                   // of a kubeconfig or a talosconfig; empty for the current one
  std::string controller;                // a Juju controller; empty for the current one
  bool for_wsl = false;                  // the controller is known to run in WSL
  std::vector<IpAddress> wsl_addresses;  // this host's, in the order of its interfaces, if it is a WSL guest
};

struct Rewritten {
  std::string_view configures;  // the distribution's name, if `bootstrap` accepts the file for it
  std::string text;
  std::vector<std::string> changes;
  std::vector<Problem> warnings;
  std::map<const PortRole*, config::PortMap> ports;  // the ports that a cluster's configuration sets
  bool replaces_cluster_config = false;  // applying the file would discard a running cluster's configuration
};

struct FileFormat;
using FileFormats = std::span<const FileFormat* const>;
using Rewriting = std::expected<Rewritten, RewriteError>;

// Rewrites `text` to point at `request.address`. It may be a kubeconfig, or have one of the distributions' `formats`.
Rewriting rewrite(const std::string& text, const RewriteRequest& request, FileFormats formats);

// The programs whose configuration is among `formats`, as in "k0s, kubeadm or kind".
std::string configured_programs(FileFormats formats, std::string_view conjunction);

}  // namespace towline::cluster
