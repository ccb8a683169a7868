#include "proxy/cli/invite_routes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "proxy/admin/instances.hpp"
#include "proxy/base/json.hpp"
#include "proxy/base/text.hpp"

namespace towline::cli {
namespace {

// The ports that will lead to the agent, route by route. Returns nullopt if its gateway does not run.
std::optional<std::vector<std::string>> ports_leading_to(const tunnel::Invitation& invitation) {
  const auto key = tls::to_hex(tls::view(invitation.token.fingerprint));
  for (const auto& server : net::list_local_servers()) {
    if (!net::is_trusted_server(server)) continue;
    const auto answer = parse_json(admin::ask_instance(server, "agent-routes", admin::kWhoLimit).value_or(""));
    if (text_of(member(answer, "gateway")) != key) continue;
    std::vector<std::string> found;
    for (const auto& route : member(answer, "routes")) {
      const auto agent = text_of(member(route, "agent"));
      const auto ports = printable(text_of(member(route, "ports")));
      const bool leads = agent.empty() ? invitation.same_cluster : agent == invitation.token.name;
      if (leads && std::ranges::count(found, ports) == 0) found.push_back(ports);
    }
    return found;
  }
  return std::nullopt;
}

std::string first_names(std::vector<std::string> names) {
  static constexpr std::size_t kMaxShown = 5;
  if (names.size() <= kMaxShown) return join(names);
  const auto more = names.size() - kMaxShown;
  names.resize(kMaxShown);
  return fmt::format("{} and {} more", join(names), more);
}

}  // namespace

InvitedRoutes describe_routes(const tunnel::Invitation& invitation) {
  const auto& name = invitation.token.name;
  const auto others = first_names(invitation.cluster);
  const auto ports = ports_leading_to(invitation);
  std::string running;
  if (ports)
    running = ports->empty() ? " The running gateway has none."
                             : fmt::format(" On the running gateway, that is port {}.", join(*ports));
  if (invitation.same_cluster) {
    return {.text = fmt::format("Routes to agent:{} will lead to it, and those to agent, the default{}.{}\n", name,
                                others.empty() ? "" : ", in turn with " + others, running)};
  }
  return {.text = fmt::format("Only routes to agent:{} will lead to it.{}\nThose to agent, the default, are for {}. "
                              "If it belongs to that, invite it again with --same-cluster.\n",
                              name, running, others.empty() ? "the first agent's cluster" : "the cluster of " + others),
          .may_be_none = !ports || ports->empty()};
}

}  // namespace towline::cli
