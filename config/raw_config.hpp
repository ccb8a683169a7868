#pragma once

#include <optional>
#include <string>
#include <vector>

namespace towline::config {

// What the user wrote, in flags or in a file, before anything is checked. validate() makes a Config of it.

struct Setting {
  std::string text;
  std::string origin;  // for errors: "--hold", or "towline.toml:7: hold"
};

struct RouteSettings {
  std::string origin;  // the file and line of the route; empty for flags
  std::optional<Setting> name;
  std::vector<Setting> to;
  std::vector<Setting> ports;
  std::vector<Setting> presets;
  std::vector<Setting> bind;
  std::vector<Setting> allow;
  std::optional<Setting> hold;
  std::optional<Setting> idle_timeout;
  std::optional<Setting> reuse_port;
  std::optional<Setting> encrypt;
  std::optional<Setting> resume;
  std::optional<Setting> health;
  std::optional<Setting> health_interval;
  std::optional<Setting> reset_when_down;
  std::optional<Setting> proxy_protocol;
  bool agent = false;  // its clients come from a gateway
  std::vector<Setting> tokens;
  std::vector<Setting> token_files;
};

struct GatewaySettings {
  std::string origin;
  std::optional<Setting> listen;
};

struct Settings {
  std::optional<Setting> max_connections;
  std::optional<Setting> max_per_client;
  std::optional<Setting> metrics;
  std::optional<Setting> splice;
  std::optional<Setting> congestion;
  std::optional<Setting> busy_poll;
  std::optional<Setting> drain;
  std::optional<Setting> wsl_keepalive;
  std::optional<Setting> resume_window;
  std::optional<Setting> resume_memory;
  std::optional<Setting> kubeconfig;
  std::optional<Setting> context;
  std::optional<Setting> kube_direct;
  std::optional<GatewaySettings> gateway;
  std::vector<RouteSettings> routes;
};

}  // namespace towline::config
