#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "proxy/base/yaml.hpp"
#include "proxy/event/program.hpp"
#include "tls/client_context.hpp"

namespace towline::kube {

// An https:// URL of an API server.
struct Server {
  static std::optional<Server> parse(std::string_view url);

  config::HostPort address;
  std::string prefix;  // of every path
};

// A program that prints credentials.
struct Plugin {
  std::string api_version;
  std::vector<std::string> command;
  event::Variables variables;
  bool wants_cluster = false;
};

// One context, with the files that it names read.
struct Kubeconfig {
  [[nodiscard]] const std::string& name_to_verify() const {
    return server_name.empty() ? server.address.host : server_name;
  }
  // Which cluster this is, for people.
  [[nodiscard]] std::string summary() const;
  // A kubeconfig that needs no other file.
  [[nodiscard]] std::string flattened() const;

  std::vector<std::string> files;  // none in a pod
  std::vector<std::string> contexts;
  std::string context;
  Server server;
  std::string server_name;
  tls::ClientContext::Options tls;
  std::string token;
  std::optional<Plugin> plugin;
};

// From the chosen file, KUBECONFIG, ~/.kube/config or the pod's service account, in that order. It blocks.
Result<Kubeconfig> load_kubeconfig(const config::KubeOptions& choice);

// The position of the entry called `name` in one of a kubeconfig's lists.
std::optional<std::size_t> find_entry(const yaml::Node& list, std::string_view name);

}  // namespace towline::kube
