#pragma once

#include <optional>
#include <string>
#include <vector>

namespace towline::config {

// What the user wrote, in flags or in a file, before anything is checked. validate() makes a Config of it.

struct RawValue {
  std::string text;
  std::string origin;  // for errors: "--hold", or "towline.toml:7: hold"
};

struct RawRoute {
  std::string origin;  // the file and line of the route; empty for flags
  std::optional<RawValue> name;
  std::vector<RawValue> to;
  std::vector<RawValue> ports;
  std::vector<RawValue> presets;
  std::vector<RawValue> bind;
  std::vector<RawValue> allow;
  std::optional<RawValue> hold;
  std::optional<RawValue> idle_timeout;
  std::optional<RawValue> reuse_port;
  std::optional<RawValue> encrypt;
  std::optional<RawValue> resume;
  std::optional<RawValue> health;
  std::optional<RawValue> health_interval;
  std::optional<RawValue> reset_when_down;
  std::optional<RawValue> proxy_protocol;
  bool agent = false;  // its clients come from a gateway
  std::vector<RawValue> tokens;
  std::vector<RawValue> token_files;
};

struct RawGateway {
  std::string origin;
  std::optional<RawValue> listen;
};

struct RawConfig {
  std::optional<RawValue> max_connections;
  std::optional<RawValue> max_per_client;
  std::optional<RawValue> metrics;
  std::optional<RawValue> splice;
  std::optional<RawValue> congestion;
  std::optional<RawValue> busy_poll;
  std::optional<RawValue> drain;
  std::optional<RawValue> wsl_keepalive;
  std::optional<RawValue> resume_window;
  std::optional<RawValue> resume_memory;
  std::optional<RawValue> kubeconfig;
  std::optional<RawValue> context;
  std::optional<RawValue> kube_direct;
  std::optional<RawGateway> gateway;
  std::vector<RawRoute> routes;
};

}  // namespace towline::config
