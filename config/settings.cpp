#include "config/settings.hpp"

#include <algorithm>
#include <cstdlib>

#include "config/parsers.hpp"
#include "config/presets.hpp"
#include "proxy/base/text.hpp"

namespace towline::config {
namespace {

template <class Holder, class Value>
Holder holder_of(Value Holder::*);

// A Field that stores the result of `Parse` in the member `First`. `Rest` selects a nested member of it.
template <auto Parse, auto First, auto... Rest>
constexpr auto parsed() {
  using Holder = decltype(holder_of(First));
  return Field<Holder>{
      .store = [](const RawValue& raw, Holder& holder) -> Result<void> {
        auto value = Parse(trim(raw.text));
        if (!value) return std::unexpected(value.error());
        ((holder.*First).*....*Rest) = *value;
        return {};
      },
      .equal = [](const Holder& one,
                  const Holder& other) { return ((one.*First).*....*Rest) == ((other.*First).*....*Rest); }};
}

// A Field that `Store` parses and stores. `Member` is what a reload compares.
template <auto Store, auto Member>
constexpr auto stored_by() {
  using Holder = decltype(holder_of(Member));
  return Field<Holder>{.store = Store,
                       .equal = [](const Holder& one, const Holder& other) { return one.*Member == other.*Member; }};
}

// Compares only the listening ports. An agent tells its gateway just those, so a reload may change the target ports.
bool same_listening_ports(const RouteConfig& one, const RouteConfig& other) {
  return std::ranges::is_permutation(one.ports, other.ports, {}, &PortMap::text, &PortMap::text);
}

template <std::vector<RawValue> AgentConfig::* List>
constexpr Field<RouteConfig> agent_list() {
  return {.store = [](const RawValue& raw, RouteConfig& route) -> Result<void> {
            if (route.agent) ((*route.agent).*List).push_back(raw);
            return {};
          },
          .equal =
              [](const RouteConfig& one, const RouteConfig& other) {
                return std::ranges::is_permutation(one.agent.value_or(AgentConfig()).*List,
                                                   other.agent.value_or(AgentConfig()).*List, {}, &RawValue::text,
                                                   &RawValue::text);
              }};
}

constexpr Field<RouteConfig> agent_gateway() {
  return {.store = [](const RawValue& raw, RouteConfig& route) -> Result<void> {
            const auto address = parse_gateway_address(trim(raw.text));
            if (!address) return std::unexpected(address.error());
            if (route.agent) route.agent->gateway = *address;
            return {};
          },
          .equal =
              [](const RouteConfig& one, const RouteConfig& other) {
                return one.agent.value_or(AgentConfig()).gateway == other.agent.value_or(AgentConfig()).gateway;
              }};
}

std::vector<Setting> make_settings() {
  using namespace command;
  using enum Setting::Shape;
  using enum Setting::Reload;
  constexpr auto kListening = kForward | kGateway | kBootstrap;
  constexpr auto kRouting = kListening | kAgent;
  constexpr auto kServing = kRouting | kRun;
  constexpr auto kDialling = kForward | kAgent | kRun | kBootstrap;
  // clang-format off
  return {
    {.key = "listen", .flag = "--listen", .commands = kGateway,
     .field = Field<ListenConfig>{.store = store_gateway_address,
                                  .equal = [](const auto& one, const auto& other) { return one == other; }},
     .default_value = ":7443", .reload = needs_restart,
     .value_name = "ADDR:PORT", .help = "Where agents connect (default: {})"},

    {.key = "name", .flag = "", .commands = kForward,
     .field = parsed<parse_route_name, &RouteConfig::name>(), .reload = applies},
    {.key = "to", .flag = "TARGET", .commands = kForward | kGateway | kAgent, .shape = list,
     .field = stored_by<add_target, &RouteConfig::targets>(), .reload = applies,
     .value_name = " ", .help = "HOST[:PORT], wsl[:DISTRO] or kube:NAMESPACE/SERVICE; several take turns",
     .wordings = {{kAgent, " ", "As for forward (default: localhost)"},
                  {kGateway, " ", "agent:NAME, or agent for the first one's cluster (default: agent)"}}},
    {.key = "token_file", .flag = "--token-file", .commands = kAgent, .shape = list,
     .field = agent_list<&AgentConfig::token_files>(), .reload = agent_needs_restart,
     .value_name = "FILE", .help = "A file with a token; repeats, once per gateway", .is_secret = true},
    {.key = "token", .flag = "--token", .commands = kAgent, .shape = list,
     .field = agent_list<&AgentConfig::tokens>(), .reload = agent_needs_restart,
     .value_name = "TOKEN", .help = "The token itself, which other users can then see; or set TOWLINE_TOKEN",
     .has_key = false, .is_secret = true},
    {.key = "gateway", .flag = "--gateway", .commands = kAgent, .field = agent_gateway(), .reload = agent_needs_restart,
     .value_name = "ADDRESS", .help = "The gateway's new address, if it has moved; it is remembered"},
    {.key = "ports", .flag = "-p,--port", .commands = kRouting | kDoctor, .shape = list,
     .field = Field<RouteConfig>{.store = add_port, .equal = same_listening_ports}, .reload = agent_needs_restart,
     .value_name = "LISTEN[:PORT]", .help = "Such as 443, 53/udp or 30000-30009; repeats (default: 6443, 8132, 17070)",
     .wordings = {{kAgent, "LISTEN[:PORT]", "A port or range to offer, as for forward; repeats (default: 6443, 8132, 17070)"},
                  {kDoctor, "LISTEN[:PORT]", "A port to check; repeats (default: 6443, 8132, 17070)"},
                  {kBootstrap, "LISTEN[:PORT]", "A port to expose; repeats (besides those of KIND)"}}},
    {.key = "preset", .flag = "--preset", .commands = kRouting | kDoctor, .shape = list,
     .field = Field<RouteConfig>{.store = add_preset, .equal = same_listening_ports}, .reload = agent_needs_restart,
     .value_name = "NAME", .help = preset_help(), .stored_first = true},
    {.key = "bind", .flag = "--bind", .commands = kListening, .shape = list,
     .field = stored_by<add_bind, &RouteConfig::binds>(), .reload = applies,
     .value_name = "ADDR", .help = "An address to listen on; repeats (default: all)"},
    {.key = "sni", .flag = "--sni", .commands = kForward | kGateway, .shape = list,
     .field = stored_by<add_server_name, &RouteConfig::sni>(), .reload = applies,
     .value_name = "NAME", .help = "Take only TLS clients that ask for this name; repeats"},
    {.key = "allow", .flag = "--allow", .commands = kListening, .shape = list,
     .field = stored_by<add_allow, &RouteConfig::allow>(), .reload = applies,
     .value_name = "NETWORK", .help = "An address, a CIDR, private, on-link or any; repeats (default: private)"},
    {.key = "accept_proxy", .flag = "--accept-proxy", .commands = kListening, .shape = list,
     .field = stored_by<add_proxy, &RouteConfig::accept_proxy>(), .reload = applies,
     .value_name = "NETWORK", .help = "These peers start with a PROXY header, which names the client; repeats"},
    {.key = "hold", .flag = "--hold", .commands = kListening,
     .field = parsed<parse_duration, &RouteConfig::hold>(), .default_value = "30s", .reload = applies,
     .value_name = "TIME", .help = "How long a client waits for a target (default: {})"},
    {.key = "idle_timeout", .flag = "--idle-timeout", .commands = kListening,
     .field = parsed<parse_duration, &RouteConfig::idle_timeout>(), .reload = applies,
     .value_name = "TIME", .help = "End a connection that is idle this long (default: never)"},
    {.key = "udp_timeout", .flag = "--udp-timeout", .commands = kListening,
     .field = parsed<parse_udp_timeout, &RouteConfig::udp_timeout>(), .default_value = "60s", .reload = applies,
     .value_name = "TIME", .help = "Forget a UDP client that is idle this long (default: {})"},
    // A reload applies this only to new ports: route::Listeners refuses a change for a port that stays open.
    {.key = "reuse_port", .flag = "--reuse-port", .commands = kListening, .shape = turns_on,
     .field = parsed<parse_switch, &RouteConfig::reuse_port>(), .default_value = "false", .reload = applies,
     .help = "Share the ports with other towline processes"},
    {.key = "health", .flag = "--health", .commands = kRouting,
     .field = parsed<parse_health, &RouteConfig::health>(), .reload = applies,
     .value_name = "CHECK", .help = "off, tcp, tls or https[:/PATH] (default: https for several on 6443)"},
    {.key = "health_interval", .flag = "--health-interval", .commands = kRouting,
     .field = parsed<parse_health_interval, &RouteConfig::health_interval>(), .default_value = "2s", .reload = applies,
     .value_name = "TIME", .help = "The pause between checks (default: {})"},
    {.key = "reset_when_down", .flag = "--reset-when-down", .commands = kRouting, .shape = turns_on,
     .field = parsed<parse_switch, &RouteConfig::reset_when_down>(), .default_value = "false", .reload = applies,
     .help = "Reset the streams of a target that fails two checks"},
    {.key = "probe", .flag = "--no-probe", .commands = kRouting, .shape = turns_off,
     .field = parsed<parse_switch, &RouteConfig::probe>(), .default_value = "true", .reload = applies,
     .help = "Never dial a target only to see whether it answers"},
    {.key = "proxy_protocol", .flag = "--proxy-protocol", .commands = kRouting, .shape = turns_on,
     .field = parsed<parse_switch, &RouteConfig::proxy_protocol>(), .default_value = "false", .reload = applies,
     .help = "Tell targets the client's address, by PROXY v2"},

    {.key = "kubeconfig", .flag = "--kubeconfig", .commands = kDialling | kDoctor,
     .field = parsed<parse_text, &Config::kube, &KubeOptions::kubeconfig>(), .reload = applies,
     .value_name = "FILE", .help = "For kube: targets (default: as kubectl finds it)",
     .wordings = {{kDoctor, "FILE", "Also check its CA, what the cluster advertises, and logs and exec"}},
     .is_path = true, .is_secret = true},
    {.key = "context", .flag = "--context", .commands = kDialling | kDoctor | kRewrite,
     .field = parsed<parse_text, &Config::kube, &KubeOptions::context>(), .reload = applies,
     .value_name = "NAME", .help = "The kubeconfig's context (default: the current one)",
     .wordings = {{kRewrite, "NAME", "Of a kubeconfig or a talosconfig (default: the current one)"}}},
    {.key = "kube_direct", .flag = "--kube-direct", .commands = kDialling, .shape = turns_on,
     .field = parsed<parse_switch, &Config::kube, &KubeOptions::direct>(), .default_value = "false", .reload = applies,
     .help = "Dial pods' own addresses, as a node can"},

    {.key = "encrypt", .flag = "--encrypt", .commands = kGateway | kAgent,
     .field = parsed<parse_encryption, &RouteConfig::encrypt>(), .default_value = "auto", .reload = agent_needs_restart,
     .value_name = "auto|always|never", .help = "{}: the streams that are not TLS already (default)",
     .wordings = {{kAgent, "auto|always", "Demand at least this (default: as the gateway has it)"}}},
    {.key = "resume", .flag = "--resume", .commands = kGateway,
     .field = parsed<parse_duration, &RouteConfig::resume>(), .default_value = "60s", .reload = applies,
     .value_name = "TIME", .help = "How long a stream outlives its link; 0s: off (default: {})"},

    {.key = "max_connections", .flag = "--max-connections", .commands = kServing,
     .field = parsed<parse_connections, &Config::max_connections>(), .reload = applies,
     .value_name = "N", .help = "Further clients wait (default: by descriptor limit)"},
    {.key = "max_per_client", .flag = "--max-per-client", .commands = kServing,
     .field = parsed<parse_connections, &Config::max_per_client>(), .reload = applies,
     .value_name = "N", .help = "Connections from one address (default: a quarter, if it is public)"},
    {.key = "metrics", .flag = "--metrics", .commands = kServing,
     .field = stored_by<store_metrics_address, &Config::metrics>(), .reload = needs_restart,
     .value_name = "ADDR:PORT", .help = "Serve /metrics, /healthz and /readyz there"},
    {.key = "drain", .flag = "--drain", .commands = kServing,
     .field = parsed<parse_duration, &Config::drain>(), .default_value = "10s", .reload = applies,
     .value_name = "TIME", .help = "How long connections get to finish at a stop (default: {})"},
    {.key = "splice", .flag = "--no-splice", .commands = kServing, .shape = turns_off,
     .field = parsed<parse_switch, &Config::splice>(), .default_value = "true", .reload = needs_restart,
     .help = "Copy bytes instead of splicing them"},
    {.key = "congestion", .flag = "--congestion", .commands = kServing,
     .field = parsed<parse_congestion, &Config::tuning, &Tuning::congestion>(), .default_value = "auto",
     .reload = needs_restart,
     .value_name = "NAME", .help = "auto, system, or a TCP algorithm such as bbr (default: {})"},
    {.key = "busy_poll", .flag = "--busy-poll", .commands = kServing, .shape = turns_on,
     .field = parsed<parse_busy_poll, &Config::tuning, &Tuning::busy_poll>(), .default_value = "auto",
     .reload = needs_restart, .help = "Poll after all traffic, not only while that pays"},
    {.key = "threads", .flag = "--threads", .commands = kServing,
     .field = parsed<parse_threads, &Config::tuning, &Tuning::threads>(), .default_value = "auto",
     .reload = needs_restart,
     .value_name = "N|auto", .help = "At most N threads relay; 1: no thread for bulk (default: {})"},
    {.key = "wsl_keepalive", .flag = "--no-wsl-keepalive", .commands = kServing, .shape = turns_off,
     .field = parsed<parse_switch, &Config::wsl_keepalive>(), .default_value = "true", .reload = applies,
     .help = "Neither start a WSL distro nor keep it running"},
    {.key = "keep_awake", .flag = "--keep-awake", .commands = kServing, .shape = turns_on,
     .field = parsed<parse_switch, &Config::keep_awake>(), .default_value = "false", .reload = applies,
     .help = "Keep a Windows PC from going to sleep while there are streams"},
    {.key = "resume_window", .flag = "--resume-window", .commands = kGateway | kAgent | kRun,
     .field = parsed<parse_size, &Config::resume_window>(), .default_value = "8MiB", .reload = needs_restart,
     .value_name = "SIZE", .help = "The largest window of a tunnelled stream (default: {})"},
    {.key = "resume_memory", .flag = "--resume-memory", .commands = kGateway | kAgent | kRun,
     .field = parsed<parse_size, &Config::resume_memory>(), .default_value = "64MiB", .reload = needs_restart,
     .value_name = "SIZE", .help = "Memory for all tunnelled streams together (default: {})"},
  };
  // clang-format on
}

}  // namespace

bool Setting::is_in(Section section) const {
  if (std::holds_alternative<Field<Config>>(field)) return section == Section::top_level;
  if (std::holds_alternative<Field<ListenConfig>>(field)) return section == Section::gateway;
  if (section == Section::agent) return (commands & command::kAgent) != 0;
  return section == Section::route && (commands & (command::kForward | command::kGateway)) != 0;
}

std::string_view Setting::long_flag() const {
  return flag.substr(std::min(flag.find("--"), flag.size()));
}

std::span<const Setting> settings() {
  static const auto table = make_settings();
  return table;
}

const Setting& find_setting(std::string_view key) {
  const auto all = settings();
  const auto found = std::ranges::find(all, key, &Setting::key);
  if (found == all.end()) std::abort();
  return *found;
}

}  // namespace towline::config
