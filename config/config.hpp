#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/health.hpp"
#include "config/ports.hpp"
#include "config/target.hpp"
#include "config/tuning.hpp"
#include "config/tunnel.hpp"
#include "proxy/base/duration.hpp"
#include "proxy/base/ip.hpp"

// The validated configuration. The defaults are in the rows of settings(), not here.
namespace towline::config {

// A value as the user wrote it.
struct RawValue {
  std::string text;
  std::string origin;  // for errors: "--hold", or "towline.toml:7: hold"
};

struct AllowList {
  bool operator==(const AllowList&) const = default;
  [[nodiscard]] std::string text() const;

  bool any = false;
  bool private_peers = false;
  bool on_link = false;
  std::vector<CidrRange> networks;
};

struct Bind {
  bool operator==(const Bind&) const = default;

  IpAddress address;
  bool optional = false;  // skipped if the host has no IPv6
};

struct TargetConfig {
  bool operator==(const TargetConfig& other) const { return spec == other.spec; }

  template <class Kind>
  [[nodiscard]] bool is() const {
    return std::holds_alternative<Kind>(spec);
  }
  // The port written in the target itself, as in HOST:PORT, if any.
  [[nodiscard]] std::optional<std::uint16_t> own_port() const;
  [[nodiscard]] std::uint16_t port_for(const PortMap& map) const { return own_port().value_or(map.target_port()); }
  // The target with the port that `map` leads to, for messages and labels.
  [[nodiscard]] std::string text(const PortMap& map) const;

  TargetSpec spec;
  std::string origin;
};

// The tokens of the gateways that an agent serves. If both lists are empty, it serves every gateway it has joined.
struct AgentConfig {
  std::vector<RawValue> tokens;
  std::vector<RawValue> token_files;
  std::optional<GatewayAddress> gateway;  // replaces the address that the token or the enrolment has
};

struct RouteConfig {
  // A setting's name as the user wrote it for this route: `allow` in a file, --allow on the command line.
  [[nodiscard]] std::string option_name(std::string_view key) const;
  [[nodiscard]] bool has_wsl_target() const { return std::ranges::any_of(targets, &TargetConfig::is<WslTarget>); }
  [[nodiscard]] bool has_agent_target() const { return std::ranges::any_of(targets, &TargetConfig::is<AgentTarget>); }
  [[nodiscard]] bool has_udp() const { return std::ranges::any_of(ports, &PortMap::is_udp); }
  // Whether `peer` is a proxy that starts each connection with a PROXY header.
  [[nodiscard]] bool accepts_proxy(const IpAddress& peer) const {
    return std::ranges::any_of(accept_proxy, [&](const CidrRange& each) { return each.contains(peer); });
  }
  // How many ports the route has, with each of a range counted.
  [[nodiscard]] std::size_t port_count() const;
  // What to change so that the route also admits `peers`, which is an item of `allow`.
  [[nodiscard]] std::string how_to_admit(std::string_view peers) const;
  // Whether a client is held although the target's host is there, and only this port is closed. Most of a range is.
  [[nodiscard]] bool holds_for_closed(const PortMap& map) const { return hold_given || !map.is_range(); }
  [[nodiscard]] HealthConfig health_for(const PortMap& map) const;
  // All targets with their ports, such as "a:6443, b:6443".
  [[nodiscard]] std::string targets_text(const PortMap& map) const;

  std::string origin;  // the file and line; empty for flags
  std::string name;
  std::vector<PortMap> ports;
  bool default_ports = false;  // the user named no ports, so a port that no target serves is not an error
  std::vector<TargetConfig> targets;
  std::vector<Bind> binds;
  std::vector<std::string> sni;  // names in lower case, each of which may start with "*."
  std::vector<CidrRange> accept_proxy;
  AllowList allow;
  bool allow_given = false;
  Duration udp_timeout{0};
  Duration hold{0};
  bool hold_given = false;
  Duration idle_timeout{0};  // zero means no timeout
  bool reuse_port = false;
  Encryption encrypt = Encryption::never;
  Duration resume{0};
  std::optional<HealthConfig> health;
  Duration health_interval{0};
  bool reset_when_down = false;
  bool proxy_protocol = false;
  bool probe = false;
  // Set for an agent's route: it has no binds, and `listen` ports are those a gateway may ask for.
  std::optional<AgentConfig> agent;
};

// A port that towline serves itself instead of relaying: the gateway port or the metrics port.
struct ListenConfig {
  bool operator==(const ListenConfig&) const = default;

  std::string spelling;  // the setting's name, for messages
  std::vector<Bind> binds;
  std::uint16_t port = 0;
};

// Selects the cluster of `kube:` targets. An empty field gets the value that kubectl would use.
struct KubeOptions {
  std::string kubeconfig;
  std::string context;
  bool direct = false;
};

struct Config {
  [[nodiscard]] bool has_tunnel() const;
  [[nodiscard]] bool has_kube_target() const;
  // The ports whose routes lead to `guest`.
  [[nodiscard]] std::vector<PortMap> ports_to(const WslTarget& guest) const;

  std::vector<RouteConfig> routes;
  std::optional<ListenConfig> gateway;
  std::optional<ListenConfig> metrics;
  KubeOptions kube;
  Tuning tuning;
  std::size_t resume_window = 0;
  std::size_t resume_memory = 0;
  std::optional<std::size_t> max_connections;
  std::optional<std::size_t> max_per_client;
  bool splice = false;
  bool wsl_keepalive = false;
  bool keep_awake = false;
  Duration drain{0};
};

}  // namespace towline::config
