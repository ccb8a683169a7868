#include "proxy/cluster/doctor/kubelets.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "proxy/base/text.hpp"
#include "proxy/cluster/doctor/advertised.hpp"
#include "proxy/kube/objects.hpp"

namespace towline::cluster {
namespace {

constexpr int kNodesPerPage = 50;
constexpr int kMaxNodePages = 10;
constexpr std::size_t kMaxNodesAsked = 8;
constexpr std::string_view kNoAgent = "No agent available";

struct Nodes {
  std::vector<std::string> ready;
  std::vector<std::string> others;
};

Check kubelets_check(Check::Status status, std::string detail, std::string fix = "") {
  return {.status = status,
          .name = kKubeletsCheck,
          .detail = std::move(detail),
          .fix = std::move(fix),
          .affects = {Use::logs}};
}

std::expected<Nodes, http::ExchangeResult> list_nodes(const Api& api, const Deadline& deadline) {
  Nodes nodes;
  std::string next;
  for (int page = 0; page == 0 || (nodes.ready.empty() && !next.empty() && page < kMaxNodePages); ++page) {
    const auto outcome = api.get("/api/v1/nodes?" + kube::page_query(kNodesPerPage, next), deadline);
    if (outcome.response.status != 200) return std::unexpected(outcome);
    const auto list = parse_json(outcome.response.body);
    for (const auto& node : member(list, "items"))
      (kube::is_ready(node) ? nodes.ready : nodes.others).push_back(text_of(member(node, "metadata", "name")));
    next = text_of(member(list, "metadata", "continue"));
  }
  return nodes;
}

Check without_agents(const Api& api, const KonnectivityAgents& agents, const Deadline& deadline) {
  auto detail = fmt::format(R"(the API server says "{}": no konnectivity agent has connected)", kNoAgent);
  std::string fix =
      "Agents are pods, which need their image and the CNI. See whether they run, and what they say:\n"
      "  kubectl -n kube-system describe pods -l k8s-app=konnectivity-agent";
  if (const auto& dial = agents.dial) {
    const auto fault = try_advertised_address(api, *dial, deadline);
    detail += fmt::format(". They dial {}{}", dial->text(), fault.empty() ? "" : fmt::format(" ({})", fault));
    if (!fault.empty() && dial->host == api.advice.host) {
      fix = fmt::format("Have the relay offer port {}.", dial->port);
    } else if (!fault.empty() && dial->host != "localhost") {
      fix = "Remove konnectivity.externalAddress, if it is set.\n" + api.advice.k0s();
    }
  }
  return kubelets_check(Check::Status::failed, detail, fix);
}

Check without_nodes(const Api& api, const KonnectivityAgents& agents, const Deadline& deadline) {
  std::string detail = "not checked: no node is Ready yet";
  if (const auto& dial = agents.dial; dial && dial->host != api.advice.host && dial->host != "localhost") {
    if (const auto fault = try_advertised_address(api, *dial, deadline); !fault.empty())
      detail += fmt::format(". Its konnectivity agent will dial {} ({})", dial->text(), fault);
  }
  return kubelets_check(Check::Status::note, detail);
}

std::string kubelet_advice(const std::vector<std::string>& faults, const KonnectivityAgents& agents) {
  if (std::ranges::all_of(faults, [](const auto& fault) { return fault.contains("connection refused"); }))
    return "Nothing listens there. If that kubelet has just been restarted, try again; otherwise see whether it runs.";
  return agents.dial
             ? "See whether that node's konnectivity agent runs, and can reach its port 10250."
             : "Let the controller dial that node's address on TCP port 10250, and check that the kubelet admits it.";
}

}  // namespace

KonnectivityAgents find_konnectivity_agents(const Api& api, const Deadline& deadline) {
  const auto response =
      api.get("/apis/apps/v1/namespaces/kube-system/daemonsets/konnectivity-agent", deadline).response;
  const auto set = parse_json(response.body);
  std::map<std::string, std::string> flags;
  for (const auto& container : member(set, "spec", "template", "spec", "containers")) {
    for (const auto& argument : member(container, "args")) {
      const auto text = text_of(argument);
      flags[text.substr(0, text.find('='))] = text.substr(text.find('=') + 1);
    }
  }
  KonnectivityAgents agents{.absent = response.status == 404, .dial = std::nullopt};
  if (const auto host = config::parse_address(flags["--proxy-server-host"]))
    agents.dial = {.host = host->host,
                   .port = config::parse_port(flags["--proxy-server-port"]).value_or(kKonnectivityPort)};
  return agents;
}

bool runs_in_kind(const Api& api, const Deadline& deadline) {
  const auto list = parse_json(api.get("/api/v1/nodes?limit=1", deadline).response.body);
  return std::ranges::any_of(member(list, "items"), [](const Json& node) {
    return text_of(member(node, "spec", "providerID")).starts_with("kind://");
  });
}

Check check_kubelets(const Api& api, const KonnectivityAgents& agents, const Deadline& deadline) {
  const auto unchecked = kubelets_check(Check::Status::note, "not checked: this API has no nodes");
  const auto nodes = list_nodes(api, deadline);
  if (!nodes)
    return nodes.error().response.status == 404 ? unchecked
                                                : not_checked(unchecked, nodes.error(), "list", "nodes", "");
  auto asked = nodes->ready.empty() ? nodes->others : nodes->ready;
  if (asked.size() > kMaxNodesAsked) asked.resize(kMaxNodesAsked);
  std::vector<std::future<http::ExchangeResult>> pending;
  pending.reserve(asked.size());
  for (const auto& name : asked) {
    pending.push_back(run_async(
        [&] { return api.get(fmt::format("/api/v1/nodes/{}/proxy/healthz", http::percent_encoded(name)), deadline); }));
  }
  std::vector<std::string> faults;
  for (std::size_t i = 0; i < asked.size(); ++i) {
    const auto outcome = pending[i].get();
    if (outcome.response.body.contains(kNoAgent)) return without_agents(api, agents, deadline);
    // A 403 in JSON is the API server denying this user. One in plain text is a kubelet denying the API server.
    if (outcome.response.status == 403 && parse_json(outcome.response.body).is_object())
      return not_checked(unchecked, outcome, "get", "nodes/proxy", "");
    if (outcome.response.status == 200) continue;
    faults.push_back(
        fmt::format("{} ({})", asked[i], outcome.done() ? kube::status_text(outcome.response) : outcome.reason));
  }
  if (faults.size() == asked.size() && nodes->ready.empty()) return without_nodes(api, agents, deadline);
  if (faults.empty()) return kubelets_check(Check::Status::ok, "the API server reaches the kubelet of " + join(asked));
  return kubelets_check(Check::Status::failed, "the API server does not reach the kubelet of " + join(faults),
                        kubelet_advice(faults, agents));
}

}  // namespace towline::cluster
