#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/target.hpp"
#include "proxy/cluster/ports.hpp"

namespace towline::cluster {

struct RewriteRequest {
  std::string file;  // for messages
  config::TargetSpec address;
  std::string context;     // of a kubeconfig; empty for the current one
  std::string controller;  // of Juju's; empty for the current one
};

enum class FileKind : std::uint8_t { k0s, kubeadm, kubeconfig, join_token, juju };

struct Rewritten {
  FileKind kind = FileKind::k0s;
  std::string text;
  std::vector<std::string> changes;
  std::vector<Problem> warnings;
  std::map<Role, config::PortMap> ports;  // those that a cluster's configuration sets
};

struct Refusal {
  Problem problem;
  bool by_hand = false;  // the file is sound, and the fix lists the changes
};

// Recognises `text`, and points it at the address.
std::expected<Rewritten, Refusal> rewrite(const std::string& text, const RewriteRequest& request);

}  // namespace towline::cluster
