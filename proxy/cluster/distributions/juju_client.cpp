#include "proxy/cluster/distributions/juju_client.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cluster/distributions/client_file.hpp"
#include "proxy/os/process.hpp"

namespace towline::cluster {
namespace {

constexpr const char* kMicrok8sCredentials = "/var/snap/microk8s/current/credentials/client.config";
constexpr std::string_view kBuiltInMachineClouds =
    "aws aws-china aws-gov azure azure-china google localhost lxd manual oracle unmanaged";

std::filesystem::path juju_data_directory() {
  for (const auto& [variable, below] : {std::pair("JUJU_DATA", ""), std::pair("APPDATA", "Juju"),
                                        std::pair("XDG_DATA_HOME", "juju"), std::pair("HOME", ".local/share/juju")}) {
    if (const auto base = os::environment(variable); !base.empty()) return to_path(base) / below;
  }
  return {};
}

Result<yaml::NodePtr> read_juju_file(const char* name) {
  return read_client_yaml(path_text(juju_data_directory() / name));
}

std::unexpected<Problem> machine_cloud(const std::string& name, const std::string& why) {
  return problem(
      fmt::format("{} is a cloud of machines: {}", quote(name), why),
      "Its agents dial the controller's own addresses, so only clients can use a relay. Bootstrap it without "
      "towline.\nThen run `towline forward CONTROLLER --preset juju`, and `towline rewrite` on each client's "
      "controllers.yaml.");
}

}  // namespace

Result<JujuCloud> find_juju_cloud(const std::string& word) {
  const auto slash = std::min(word.find('/'), word.size());
  JujuCloud cloud{.name = word.substr(0, slash), .region = word.substr(std::min(slash + 1, word.size())), .server = {}};
  const auto clouds = read_juju_file("clouds.yaml");
  const auto credentials = read_juju_file("credentials.yaml");
  if (!clouds || !credentials) return std::unexpected(clouds ? credentials.error() : clouds.error());
  if (cloud.region.empty()) cloud.region = (**credentials)["credentials"][cloud.name]["default-region"].text;
  const auto& entry = (**clouds)["clouds"][cloud.name];
  if (entry.kind == yaml::Node::Kind::null) {
    if (std::ranges::count(split(kBuiltInMachineClouds, ' '), cloud.name) > 0)
      return machine_cloud(cloud.name, "Juju has it built in");
    if (cloud.name != "microk8s") return cloud;
    cloud.source = JujuCloud::Source::microk8s;
    cloud.region = "localhost";
    return cloud;
  }
  if (const auto& type = entry["type"].text; type != "kubernetes")
    return machine_cloud(cloud.name,
                         fmt::format(R"(its type in clouds.yaml is {}, and not "kubernetes")", quote(type)));
  if (const auto regions = entry["regions"].keys(); cloud.region.empty() && !regions.empty())
    cloud.region = regions.front();
  const auto& of_region = entry["regions"][cloud.region]["endpoint"].text;
  cloud.source = JujuCloud::Source::clouds_file;
  cloud.server = kube::Server::parse(of_region.empty() ? entry["endpoint"].text : of_region);
  return cloud;
}

Result<config::KubeOptions> choose_context(const JujuCloud& cloud, config::KubeOptions given) {
  if (!given.context.empty()) return given;
  if (cloud.source == JujuCloud::Source::microk8s) {
    if (given.kubeconfig.empty()) given.kubeconfig = kMicrok8sCredentials;
    return given;
  }
  auto names = kube::context_names(given);
  if (!names) return std::unexpected(names.error());
  std::ranges::rotate(*names, std::ranges::find(*names, cloud.name));
  for (const auto& name : *names) {
    given.context = name;
    if (cloud.source == JujuCloud::Source::kube_context) {
      if (name == cloud.name) return given;
    } else if (const auto loaded = kube::load_kubeconfig(given); loaded && loaded->server == cloud.server) {
      return given;
    }
  }
  return problem(cloud.server ? fmt::format("no usable kube context leads to {}, where Juju has the cloud {}",
                                            cloud.server->address.text(), quote(cloud.name))
                              : fmt::format("neither Juju's clouds.yaml nor a kube context says where the cloud {} is",
                                            quote(cloud.name)),
                 fmt::format("{}Name that cluster's kubeconfig with --kubeconfig. If its context has another name or "
                             "address, also give --context.",
                             cloud.server ? "" : "If Juju lacks that cloud, add it with `juju add-k8s`.\n"));
}

Result<ClientFile> read_juju_controllers() {
  ClientFile file{.path = path_text(juju_data_directory() / "controllers.yaml"),
                  .entry_kind = "controller",
                  .is_only_one = true,
                  .entries = {}};
  const auto root = read_client_yaml(file.path);
  if (!root) return std::unexpected(root.error());
  const auto& all = (**root)["controllers"];
  for (const auto& name : current_first(all, (**root)["current-controller"].text)) {
    file.entries.push_back({.name = name,
                            .authority = all[name]["ca-cert"].text,
                            .endpoints = endpoints_in(all[name]["api-endpoints"], 0),
                            .bypass = all[name]["proxy-config"].children.empty() ? "" : "proxy-config"});
  }
  return file;
}

bool has_juju_client() {
  std::error_code ignored;
  return std::filesystem::exists(juju_data_directory(), ignored) || event::find_program("juju");
}

}  // namespace towline::cluster
