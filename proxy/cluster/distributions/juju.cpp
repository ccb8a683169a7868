#include "proxy/cluster/distributions/juju.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "config/ports.hpp"
#include "proxy/base/ip.hpp"
#include "proxy/base/text.hpp"
#include "proxy/base/text_file.hpp"
#include "proxy/base/yaml.hpp"
#include "proxy/cluster/ports.hpp"
#include "proxy/os/process.hpp"

namespace towline::cluster {
namespace {

constexpr const char* kServiceType = "controller-service-type";
constexpr const char* kExternalIps = "controller-external-ips";

// Whether this flag of `juju bootstrap` takes a value, in Juju 2.9 to 4.
bool takes_value(std::string_view flag) {
  static constexpr std::array<std::string_view, 23> kFlags{"--add-model",
                                                           "--agent-version",
                                                           "--bootstrap-base",
                                                           "--bootstrap-constraints",
                                                           "--bootstrap-image",
                                                           "--bootstrap-series",
                                                           "--config",
                                                           "--constraints",
                                                           "--controller-charm-channel",
                                                           "--controller-charm-path",
                                                           "--credential",
                                                           "--db-snap",
                                                           "--db-snap-asserts",
                                                           "--default-model",
                                                           "-d",
                                                           "--log-file",
                                                           "--logging-config",
                                                           "--metadata-source",
                                                           "--model-default",
                                                           "--regions",
                                                           "--storage-pool",
                                                           "--to",
                                                           "--controller-charm-risk"};
  return std::ranges::count(kFlags, flag) > 0;
}

struct JujuWords {
  std::vector<std::string> positional;
  std::vector<std::string> configs;
};

JujuWords classify_words(const std::vector<std::string>& command) {
  JujuWords words;
  auto word = std::ranges::find(command, "bootstrap");
  if (word == command.end()) return words;
  while (++word != command.end()) {
    if (word->starts_with("--config=")) words.configs.push_back(word->substr(word->find('=') + 1));
    if (!word->starts_with('-')) words.positional.push_back(*word);
    if (!takes_value(*word) || word + 1 == command.end()) continue;
    const auto& flag = *word;
    if (++word; flag == "--config") words.configs.push_back(*word);
  }
  return words;
}

// Reads the settings from the values of juju's --config flags. As in Juju, KEY=VALUE wins over any file.
Result<std::map<std::string, std::string>> read_juju_settings(const std::vector<std::string>& configs) {
  std::map<std::string, std::string> given;
  std::map<std::string, std::string> from_files;
  for (const auto& item : configs) {
    if (const auto equals = item.find('='); equals != std::string::npos) {
      given[item.substr(0, equals)] = item.substr(equals + 1);
      continue;
    }
    const auto text = read_text_file(item.starts_with("~/") ? os::environment("HOME") + item.substr(1) : item);
    const auto documents = text ? yaml::parse(*text, item) : std::unexpected(text.error());
    if (!documents) return problem(located("the command's --config", documents.error().what), documents.error().fix);
    for (const auto* key : {kServiceType, kExternalIps, "api-port"}) {
      if (documents->empty()) break;
      const auto& value = (*documents->front())[key];
      if (value.kind != yaml::Node::Kind::null)
        from_files[key] = value.items().empty() ? value.text : value.items().front()->text;
    }
  }
  given.merge(from_files);
  return given;
}

bool lists_address(std::string list, const IpAddress& address) {
  std::erase_if(list, [](char c) { return std::string_view("[]\"'").contains(c); });
  return std::ranges::any_of(split(list, ','), [&](auto item) { return IpAddress::parse(item) == address; });
}

}  // namespace

Result<JujuBootstrap> plan_juju_bootstrap(std::vector<std::string> command, const config::HostTarget& address) {
  const auto ip = IpAddress::parse(address.host);
  if (!ip) {
    return problem(fmt::format("--address: {} is no IP address, and a Service's external address must be one",
                               quote(address.host)),
                   "Give this host's LAN address.");
  }
  if (ip->is_loopback() || ip->is_link_local()) {
    return problem(fmt::format("--address: {} is {}, which Kubernetes refuses for a Service and Juju does not keep",
                               address.host, ip->is_loopback() ? "loopback" : "link-local"),
                   "Give this host's LAN address.");
  }
  const auto words = classify_words(command);
  if (words.positional.size() != 2) {
    return problem(words.positional.size() < 2 ? "the command names no controller, so its namespace is not known"
                                               : "the controller's name is not clear among " + join(words.positional),
                   "Write it as: -- juju bootstrap CLOUD NAME, with any flags as --flag=value.");
  }
  JujuBootstrap plan;
  plan.cloud = split(words.positional.front(), '/').front();
  plan.controller = lower(words.positional.back());
  if (!config::parse_target(plan.target())) {
    return problem(fmt::format("the controller's name {} cannot be part of a namespace's", quote(plan.controller)),
                   "Use up to 52 letters, digits and hyphens.");
  }
  auto settings = read_juju_settings(words.configs);
  if (!settings) return std::unexpected(settings.error());
  const auto port = config::parse_port(settings->emplace("api-port", std::to_string(kJujuPort)).first->second);
  if (!port) return problem(located("the command's api-port", port.error().what), port.error().fix);
  plan.port = *port;

  const auto supply = [&](const std::string& key, const std::string& value) {
    const auto [entry, added] = settings->emplace(key, value);
    if (added) command.insert(command.end(), {"--config", fmt::format("{}={}", key, value)});
    return entry->second;
  };
  const auto type = lower(supply(kServiceType, "loadbalancer"));
  if (type != "loadbalancer") {
    plan.warnings.push_back({.what = fmt::format("with {}={}, juju {}", kServiceType, type,
                                                 type == "external" ? "dials only controller-external-name"
                                                                    : "itself will not use the relay"),
                             .fix = "Leave that setting out, unless that is what you want."});
  }
  const bool listed =
      type != "cluster" &&
      lists_address(supply(kExternalIps, fmt::format("[{0}{1}{0}]", ip->is_v4() ? "" : "\"", address.host)), *ip);
  // The type `external` makes an ExternalName Service, which kube-proxy ignores.
  plan.makes_external_ip = listed && type == "loadbalancer";
  if (type != "cluster" && !listed) {
    plan.warnings.push_back({.what = fmt::format("the command's {} does not have {}", kExternalIps, address.host),
                             .fix = "Leave that setting out, unless its address leads to this relay too."});
  }
  plan.command = std::move(command);
  return plan;
}

}  // namespace towline::cluster
