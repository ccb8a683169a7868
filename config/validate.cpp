#include "config/validate.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "config/validate_route.hpp"
#include "proxy/base/text.hpp"

namespace towline::config {
namespace {

constexpr std::size_t kMaxPairs = 20'000;
constexpr std::uint64_t kMaxConnections = 10'000'000;

Result<std::size_t> parse_connections(std::string_view text) {
  const auto number = parse_number(text);
  if (number && *number > 0 && *number <= kMaxConnections) return *number;
  return problem(fmt::format("{} is not a number from 1 to {}", quote(text), kMaxConnections),
                 "Leave it out to allow as many connections as the descriptor limit does.");
}

Result<std::string> parse_text(std::string_view text) {
  if (!text.empty()) return std::string(text);
  return problem("the value is empty", "Give one, or leave the setting out.");
}

Result<std::string> parse_congestion(std::string_view text) {
  constexpr std::size_t kMaxAlgorithm = 15;  // the kernel would cut a longer name short
  if (!text.empty() && text.size() <= kMaxAlgorithm &&
      text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string_view::npos)
    return std::string(text);
  return problem(fmt::format("{} names no congestion control", quote(text)),
                 "Give auto, system, or an algorithm such as cubic or bbr.");
}

// What the routes so far have taken: names, and addresses by port.
class ConflictChecker {
 public:
  Result<void> add(const RouteConfig& route) {
    pairs_ += route.ports.size() * std::max(route.targets.size(), route.binds.size());
    if (pairs_ > kMaxPairs) {
      return with_origin(route.origin,
                         {fmt::format("the routes have over {} pairs of a port and a target or address", kMaxPairs),
                          "Share them out among several processes."});
    }
    if (route.agent && route.ports.size() > kMaxList) {
      return with_origin(route.origin, {"the agent offers too many ports", fmt::format("The limit is {}.", kMaxList)});
    }
    if (!route.name.empty() && !names_.insert(route.name).second) {
      return with_origin(route.origin, {fmt::format("name: another route is called {}", quote(route.name)),
                                        "Give each route a name of its own, or none."});
    }
    for (const auto& map : route.ports) {
      for (const auto& bind : route.binds) {
        if (auto taken = add_listener(route, map.listen, bind.address); !taken) return taken;
      }
    }
    return {};
  }

 private:
  Result<void> add_listener(const RouteConfig& route, std::uint16_t port, const IpAddress& address) {
    auto& owners = ports_[port];
    auto clash = owners.find(owners.contains(address) ? address : address.wildcard());
    if (address.is_any()) clash = std::ranges::find_if(owners, [&](const auto& o) { return covers(address, o.first); });
    if (clash != owners.end()) {
      return with_origin(route.origin,
                         {fmt::format("ports: the route at {} already listens on port {}", *clash->second, port),
                          "Give this route other `ports`, or give each route its own `bind` address."});
    }
    owners.emplace(address, &route.origin);
    return {};
  }

  std::size_t pairs_ = 0;
  std::set<std::string> names_;
  std::map<std::uint16_t, std::map<IpAddress, const std::string*>> ports_;
};

// `listen` has what the user may leave out.
Result<ListenConfig> validate_listen(const std::optional<RawValue>& setting, HostPort listen, std::string spelling) {
  const auto usual = listen.port;
  const auto origin = setting.value_or(RawValue{}).origin;
  if (const auto given = read(setting, listen, [usual](auto text) { return parse_listen(text, usual); }); !given)
    return std::unexpected(given.error());
  const auto binds = parse_bind(listen.host);
  const auto example = usual == 0 ? "127.0.0.1:9464" : "192.168.1.20:7443";
  if (!binds || listen.port == 0) {
    return with_origin(origin,
                       {fmt::format("{} {}", quote(listen.host), binds ? "has no port" : "is not an IP address"),
                        fmt::format("Write :PORT, or one of this host's addresses as in {}.", example)});
  }
  return ListenConfig{.spelling = std::move(spelling), .binds = *binds, .port = listen.port};
}

bool overlap(const std::vector<Bind>& some, const std::vector<Bind>& others) {
  return std::ranges::find_first_of(some, others, [](const Bind& a, const Bind& b) {
           return covers(a.address, b.address) || covers(b.address, a.address);
         }) != some.end();
}

Result<void> check_own_port(const Config& config, const ListenConfig& own, std::string_view purpose) {
  for (const auto& route : config.routes) {
    if (std::ranges::count(route.ports, own.port, &PortMap::listen) == 0 || !overlap(route.binds, own.binds)) continue;
    return with_origin(route.origin, {fmt::format("port {} is where {}", own.port, purpose),
                                      fmt::format("Change {} or {}.", route.option_name("ports"), own.spelling)});
  }
  return {};
}

Result<void> check_gateway(const Config& config, const std::string& origin) {
  const auto tunnelled = std::ranges::find_if(config.routes, &RouteConfig::has_agent_target);
  if (!config.gateway) {
    if (tunnelled == config.routes.end()) return {};
    return with_origin(tunnelled->origin,
                       {"only a gateway can reach an agent",
                        fmt::format("{} For a host called agent, write tcp://agent.",
                                    tunnelled->origin.empty() ? "Use `towline gateway`."
                                                              : "Add a line [gateway] at the end of the file.")});
  }
  const auto& gateway = *config.gateway;
  if (tunnelled == config.routes.end()) {
    return with_origin(origin, {"no route leads to the gateway's agents", R"(Add a [[route]] with to = "agent".)"});
  }
  return check_own_port(config, gateway, "the gateway listens for agents");
}

}  // namespace

Result<Config> validate(const RawConfig& settings) {
  Config config;
  for (const auto& step :
       {read(settings.max_connections, config.max_connections, parse_connections),
        read(settings.max_per_client, config.max_per_client, parse_connections),
        read(settings.splice, config.splice, parse_switch), read(settings.drain, config.drain, parse_duration),
        read(settings.congestion, config.tuning.congestion, parse_congestion),
        read(settings.busy_poll, config.tuning.busy_poll, parse_switch),
        read(settings.wsl_keepalive, config.wsl_keepalive, parse_switch),
        read(settings.resume_window, config.resume_window, parse_size),
        read(settings.resume_memory, config.resume_memory, parse_size),
        read(settings.kubeconfig, config.kube.kubeconfig, parse_text),
        read(settings.context, config.kube.context, parse_text),
        read(settings.kube_direct, config.kube.direct, parse_switch)}) {
    if (!step) return std::unexpected(step.error());
  }
  config.routes.reserve(settings.routes.size());  // the claims point into the routes
  ConflictChecker conflicts;
  for (const auto& route_settings : settings.routes) {
    auto route = validate_route(route_settings);
    if (!route) return std::unexpected(route.error());
    config.routes.push_back(std::move(*route));
    if (auto free = conflicts.add(config.routes.back()); !free) return std::unexpected(free.error());
  }
  if (settings.gateway) {
    auto gateway = validate_listen(settings.gateway->listen, {.host = "*"},
                                   settings.gateway->origin.empty() ? "--listen" : "`listen`");
    if (!gateway) return std::unexpected(gateway.error());
    config.gateway = std::move(*gateway);
  }
  if (const auto& given = settings.metrics) {
    auto metrics =
        validate_listen(given, {.host = "*", .port = 0}, given->origin.starts_with('-') ? "--metrics" : "`metrics`");
    const auto free = metrics ? check_own_port(config, *metrics, "the metrics are") : std::unexpected(metrics.error());
    if (!free) return std::unexpected(free.error());
    config.metrics = std::move(*metrics);
  }
  if (const auto sound = check_gateway(config, settings.gateway.value_or(RawGateway()).origin); !sound)
    return std::unexpected(sound.error());
  return config;
}

}  // namespace towline::config
