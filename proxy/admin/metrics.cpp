#include "proxy/admin/metrics.hpp"

#include <fmt/format.h>

#include <ranges>

#include "proxy/base/text.hpp"

namespace towline::admin {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string escaped;
  for (const char c : printable(value)) {
    if (c == '"' || c == '\\') escaped += '\\';
    escaped += c;
  }
  return fmt::format(R"({}="{}")", name, escaped);
}

class Exposition {
 public:
  void family(std::string_view name, std::string_view type, std::string_view help) {
    name_ = name;
    text += fmt::format("# HELP towline_{0} {1}\n# TYPE towline_{0} {2}\n", name, help, type);
  }

  template <class Number>
  void sample(Number value, std::string_view labels = "", std::string_view more = "", std::string_view suffix = "") {
    const bool any = !labels.empty();
    fmt::format_to(std::back_inserter(text), "towline_{}{}{}{}{}{}{} {}\n", name_, suffix, any ? "{" : "", labels,
                   more.empty() ? "" : ",", more, any ? "}" : "", value);
  }

  std::string text;

 private:
  std::string_view name_;
};

void add_process(Exposition& out, const Snapshot& snapshot) {
  out.family("build_info", "gauge", "Always 1, with the version as a label.");
  out.sample(1, label("version", snapshot.version));
  out.family("ready", "gauge", "1 when /readyz answers 200.");
  out.sample(snapshot.why_not_ready.empty() ? 1 : 0);
  out.family("streams_limit", "gauge", "The most streams that can be open.");
  out.sample(snapshot.max_streams);
  out.family("pipe_shortages_total", "counter", "Times that bytes were copied for want of a pipe.");
  out.sample(snapshot.pipe_shortages);
  out.family("reloads_total", "counter", "Reloads, by their result.");
  out.sample(snapshot.reloads, R"(result="ok")");
  out.sample(snapshot.failed_reloads, R"(result="failed")");
}

void add_dial_times(Exposition& out, const route::DialTimes& times, const std::string& labels) {
  const auto& bounds = route::DialTimes::kBounds;
  std::uint64_t total = 0;
  for (std::size_t i = 0; i < times.counts.size(); ++i) {
    total += times.counts.at(i);
    out.sample(total, labels, i < bounds.size() ? fmt::format(R"(le="{}")", bounds.at(i)) : R"(le="+Inf")", "_bucket");
  }
  out.sample(times.sum, labels, "", "_sum");
  out.sample(total, labels, "", "_count");
}

void add_ports(Exposition& out, const Snapshot& snapshot) {
  std::vector<std::pair<std::string, const PortState&>> ports;
  ports.reserve(snapshot.ports.size());
  for (const auto& port : snapshot.ports)
    ports.emplace_back(label("route", port.counters.route) + "," + label("listen", port.counters.listen), port);
  out.family("streams_open", "gauge", "Streams that are open, held ones included.");
  for (const auto& [at, port] : ports) out.sample(port.open, at);
  out.family("streams_held", "gauge", "Clients that wait for a target.");
  for (const auto& [at, port] : ports) out.sample(port.counters.held, at);
  out.family("streams_total", "counter", "Streams that have ended, by how.");
  for (const auto& [at, port] : ports) {
    out.sample(port.counters.clean, at, R"(end="clean")");
    out.sample(port.counters.aborted, at, R"(end="aborted")");
    out.sample(port.counters.unserved, at, R"(end="unserved")");
  }
  out.family("refused_total", "counter", "Clients that were not admitted, by the setting that refused them.");
  for (const auto& [at, port] : ports) {
    out.sample(port.counters.not_allowed, at, R"(reason="allow")");
    out.sample(port.counters.over_cap, at, R"(reason="max_per_client")");
    out.sample(port.counters.unknown_name, at, R"(reason="sni")");
  }
  out.family("bytes_total", "counter", "Bytes relayed.");
  for (const auto& [at, port] : ports) {
    out.sample(port.counters.traffic.to_target, at, R"(to="target")");
    out.sample(port.counters.traffic.to_client, at, R"(to="client")");
  }
  auto udp = ports | std::views::filter([](const auto& entry) { return entry.second.udp; });
  out.family("datagrams_total", "counter", "Datagrams relayed.");
  for (const auto& [at, port] : udp) {
    out.sample(port.counters.datagrams.to_target, at, R"(to="target")");
    out.sample(port.counters.datagrams.to_client, at, R"(to="client")");
  }
  out.family("datagrams_dropped_total", "counter", "Admitted datagrams that could not be relayed, both ways.");
  for (const auto& [at, port] : udp) out.sample(port.counters.datagrams.dropped, at);
  out.family("spliced_bytes_total", "counter", "Bytes relayed without a copy, both ways.");
  for (const auto& [at, port] : ports) out.sample(port.counters.traffic.spliced, at);
  out.family("dial_seconds", "histogram", "Time from accepting a client to reaching a target.");
  for (const auto& [at, port] : ports) add_dial_times(out, port.counters.dial_times, at);
  out.family("target_up", "gauge", "1 if the target's last dial or check succeeded.");
  for (const auto& [at, port] : ports) {
    for (const auto& target : port.targets) {
      if (!target.removed) out.sample(target.health == Health::up ? 1 : 0, at, label("target", target.label));
    }
  }
}

void add_peers(Exposition& out, const Snapshot& snapshot) {
  const auto labels = [](const tunnel::PeerState& peer) {
    return fmt::format("{},{}", label("role", peer.is_gateway ? "gateway" : "agent"), label("peer", peer.name));
  };
  out.family("tunnel_up", "gauge", "1 if the agent or gateway at the other end is connected.");
  for (const auto& peer : snapshot.peers) out.sample(peer.connected ? 1 : 0, labels(peer));
  out.family("tunnel_round_trip_seconds", "gauge", "The control link's last round trip, to the millisecond.");
  for (const auto& peer : snapshot.peers)
    out.sample(std::chrono::duration<double>(peer.round_trip).count(), labels(peer));
}

}  // namespace

std::string metrics_text(const Snapshot& snapshot) {
  Exposition out;
  add_process(out, snapshot);
  add_ports(out, snapshot);
  add_peers(out, snapshot);
  return std::move(out.text);
}

}  // namespace towline::admin
