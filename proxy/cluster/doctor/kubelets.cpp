// Checks the path from the API server to the kubelets.
#include <fmt/core.h>

#include <algorithm>

#include "proxy/base/text.hpp"
#include "proxy/cluster/doctor/checks.hpp"
#include "proxy/kube/objects.hpp"

namespace towline::cluster {
namespace {

constexpr std::size_t kNodesAtOnce = 32;
constexpr std::size_t kMaxNodesNamed = 8;
constexpr std::string_view kNoAgent = "No agent available";

std::string some_of(const std::vector<std::string>& items) {
  const auto named = at_most(kMaxNodesNamed, items);
  return join(named) + (named.size() < items.size() ? fmt::format(" and {} more", items.size() - named.size()) : "");
}

// Asks the nodes' kubelets in batches, until one has failed or time is short.
std::vector<http::ExchangeResult> ask_kubelets(const Api& api, std::span<const std::string> names) {
  static constexpr Duration kNeeded = std::chrono::seconds(2);
  std::vector<http::ExchangeResult> outcomes;
  const auto is_healthy = [](const http::ExchangeResult& outcome) { return outcome.response.status == 200; };
  while (!names.empty() && std::ranges::all_of(outcomes, is_healthy) &&
         (outcomes.empty() || api.deadline.within(kNeeded) == kNeeded)) {
    const auto batch = names.first(std::min(kNodesAtOnce, names.size()));
    names = names.subspan(batch.size());
    const auto ask_one = [&](const std::string& name) {
      return api.get(fmt::format("/api/v1/nodes/{}/proxy/healthz", http::percent_encoded(name)));
    };
    std::ranges::move(in_parallel(batch, ask_one), std::back_inserter(outcomes));
  }
  return outcomes;
}

// Whether the API server has not asked the kubelet: it was not reached, as while it restarts, or it has denied this
// user. Its own 403 is in JSON. One in plain text is a kubelet denying the API server.
bool was_not_passed_on(const http::ExchangeResult& outcome) {
  return outcome.stage < http::ExchangeResult::Stage::asking ||
         (outcome.response.status == 403 && parse_json(outcome.response.body).is_object());
}

Check without_agents(const Subject& subject, const Api& api, const KonnectivityAgents& agents) {
  auto detail = fmt::format(R"(the API server says "{}": no konnectivity agent has connected)", kNoAgent);
  std::string fix =
      "Agents are pods, which need their image and the CNI. See whether they run, and what they say:\n"
      "  kubectl -n kube-system describe pods -l k8s-app=konnectivity-agent";
  if (const auto& dial = agents.dial) {
    const auto fault = try_address(api, *dial);
    detail += fmt::format(". They dial {}{}", dial->text(), fault.empty() ? "" : fmt::format(" ({})", fault));
    if (!fault.empty() && dial->host == api.relay.host) {
      fix = fmt::format("Have the relay offer port {}.", dial->port);
    } else if (!fault.empty() && dial->host != "localhost" && api.distribution->konnectivity_fix != nullptr) {
      fix = api.distribution->konnectivity_fix(api.relay);
    }
  }
  return subject.failed(detail, fix);
}

Check without_nodes(const Subject& subject, const Api& api, const KonnectivityAgents& agents) {
  std::string detail = "not checked: no node is Ready yet";
  if (const auto& dial = agents.dial; dial && dial->host != api.relay.host && dial->host != "localhost") {
    if (const auto fault = try_address(api, *dial); !fault.empty())
      detail += fmt::format(". Its konnectivity agent will dial {} ({})", dial->text(), fault);
  }
  return subject.note(detail);
}

std::string kubelet_advice(const std::vector<std::string>& faults, const KonnectivityAgents& agents) {
  if (std::ranges::all_of(faults, [](const auto& fault) { return fault.contains("connection refused"); }))
    return "Nothing listens there. If that kubelet has just been restarted, try again; otherwise see whether it runs.";
  return agents.dial
             ? "See whether that node's konnectivity agent runs, and can reach its port 10250."
             : "Let the controller dial that node's address on TCP port 10250, and check that the kubelet admits it.";
}

// Each guest of VirtualBox has 10.0.2.15. One kubelet then answers for all, and /healthz cannot tell.
std::optional<Check> find_shared_address(const Subject& subject, const NodeList& list) {
  std::map<std::string, std::set<std::string>> names;
  for (const auto& node : list.nodes) {
    for (const auto& each : member(node, "status", "addresses")) {
      if (kube::is_ready(node) && member(each, "type") == "InternalIP")
        names[text_of(member(each, "address"))].insert(text_of(member(node, "metadata", "name")));
    }
  }
  for (const auto& [address, nodes] : names) {
    if (nodes.size() < 2) continue;
    return subject.failed(fmt::format("{} all have the address {}", some_of({nodes.begin(), nodes.end()}), address),
                          "Give each kubelet --node-ip, with an address that only its own node has.");
  }
  return std::nullopt;
}

}  // namespace

KonnectivityAgents find_konnectivity_agents(const Api& api) {
  const auto response = api.get("/apis/apps/v1/namespaces/kube-system/daemonsets/konnectivity-agent").response;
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

Check check_kubelets(const Api& api, const NodeList& list, const KonnectivityAgents& agents) {
  const Subject subject(kLogsCheck, {Use::logs});
  if (auto shared = find_shared_address(subject, list)) return std::move(*shared);
  std::vector<std::string> ready;
  std::vector<std::string> others;
  for (const auto& node : list.nodes)
    (kube::is_ready(node) ? ready : others).push_back(text_of(member(node, "metadata", "name")));
  if (ready.empty() && list.failure) {
    return list.failure->response.status == 404 ? subject.note("not checked: this API has no nodes")
                                                : not_checked(subject, *list.failure, "list", "nodes", "");
  }
  const auto& all = ready.empty() ? others : ready;
  const auto outcomes = ask_kubelets(api, all);
  const auto asked = at_most(outcomes.size(), all);
  std::vector<std::string> faults;
  for (std::size_t i = 0; i < asked.size(); ++i) {
    const auto& outcome = outcomes[i];
    if (outcome.response.body.contains(kNoAgent)) return without_agents(subject, api, agents);
    if (was_not_passed_on(outcome)) return not_checked(subject, outcome, "get", "nodes/proxy", "");
    if (outcome.response.status == 200) continue;
    faults.push_back(
        fmt::format("{} ({})", asked[i], outcome.done() ? kube::status_text(outcome.response) : outcome.reason));
  }
  if (faults.size() == asked.size() && ready.empty()) return without_nodes(subject, api, agents);
  if (faults.empty()) {
    const auto news = "the API server reaches the kubelet of " + some_of(asked);
    return list.is_whole && asked.size() == all.size()
               ? subject.ok(news)
               : subject.check(Check::Status::unchecked, news + "; the other nodes were not tried");
  }
  return subject.failed("the API server does not reach the kubelet of " + some_of(faults),
                        kubelet_advice(faults, agents));
}

}  // namespace towline::cluster
