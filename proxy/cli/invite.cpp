#include <algorithm>

#include "proxy/base/encoding.hpp"
#include "proxy/base/json.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cli/state.hpp"
#include "proxy/os/private_file.hpp"
#include "proxy/os/process.hpp"
#include "proxy/tunnel/enrolment/agent_registry.hpp"

namespace towline::cli {
namespace {

struct InviteOptions : InstanceOptions {
  std::string agent;
  std::string address;
  std::string expires = "24h";
  bool same_cluster = false;
};

struct RevokeOptions : InstanceOptions {
  std::string agent;
};

// The ports that will lead to the agent, route by route. Returns nullopt if its gateway does not run.
std::optional<std::vector<std::string>> ports_leading_to(const tunnel::Invitation& invitation) {
  const auto key = tls::to_hex(tls::view(invitation.token.fingerprint));
  for (const auto& server : admin::trusted_servers()) {
    const auto answer = admin::ask_briefly(server, "agent-routes");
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

// Says which routes will lead to an agent that has just been invited. With `only_if_none`, it says nothing if the
// running gateway has a route that names the agent.
std::string describe_routes(const tunnel::Invitation& invitation, bool only_if_none) {
  const auto& name = invitation.token.name;
  const auto others = first_names(invitation.cluster);
  const auto ports = ports_leading_to(invitation);
  if (only_if_none && ports && !ports->empty()) return "";
  std::string running;
  if (ports)
    running = ports->empty() ? " The running gateway has none."
                             : fmt::format(" On the running gateway, that is port {}.", join(*ports));
  if (invitation.same_cluster) {
    return fmt::format("Routes to agent:{} will lead to it, and those to agent, the default{}.{}\n", name,
                       others.empty() ? "" : ", in turn with " + others, running);
  }
  return fmt::format(
      "Only routes to agent:{} will lead to it.{}\nThose to agent, the default, are for {}. "
      "If it belongs to that, invite it again with --same-cluster.\n",
      name, running, others.empty() ? "the first agent's cluster" : "the cluster of " + others);
}

Exit bad_flag(const std::string& flag, const Problem& found) {
  return fail(Exit::bad_input, {.what = located(flag, found.what), .fix = found.fix});
}

Exit invite(const InviteOptions& options) {
  const auto name = config::parse_agent_name(options.agent);
  if (!name) return bad_flag("", name.error());
  if (options.address.empty()) {
    return bad_flag("", {.what = "--address is required",
                         .fix = "Give the HOST or HOST:PORT at which the agent can reach the gateway."});
  }
  const auto address = config::parse_gateway_address(options.address);
  if (!address) return bad_flag("--address", address.error());
  const auto life = parse_duration(options.expires);
  if (!life) return bad_flag("--expires", life.error());
  if (*life == Duration{0})
    return bad_flag("--expires", {.what = "the token would be of no use", .fix = "Give it up to 365d."});
  const auto directory = gateway_directory(options);
  if (!directory) return directory.error();

  const auto invitation = tunnel::invite(*directory, *name, *address, *life, options.same_cluster);
  if (!invitation) return fail(Exit::failure, invitation.error());
  os::make_stdout_private();
  const auto printed = print(invitation->token.text() + "\n");
  // PowerShell treats any output on a redirected stderr as an error, so a script gets only what it must not miss.
  const bool on_terminal = os::is_terminal(os::Output::err);
  if (printed != Exit::success || (!on_terminal && invitation->same_cluster)) return printed;
  os::write_output(os::Output::err, describe_routes(*invitation, !on_terminal));
  if (on_terminal) {
    os::write_output(
        os::Output::err,
        fmt::format("This token works once, within {}, for the gateway whose state is in {}.\nSave it in a file beside "
                    "the controller, and run there: towline agent --token-file FILE\nA gateway admits only private "
                    "clients by default. For others, give it --allow private --allow NETWORK.\n",
                    duration_text(*life), printable(path_text(*directory))));
  }
  return printed;
}

Exit revoke(const RevokeOptions& options) {
  const auto name = config::parse_agent_name(options.agent);
  if (!name) return bad_flag("", name.error());
  const auto directory = gateway_directory(options);
  if (!directory) return directory.error();
  if (const auto revoked = tunnel::revoke(*directory, *name); !revoked) return fail(Exit::failure, revoked.error());
  return print(fmt::format("{} is revoked. A running gateway cuts it off within seconds.\n", *name));
}

}  // namespace

void declare_invite(Command& command) {
  auto& options = command.runs(invite, kTunnelExamples);
  command.option("--address", "HOST[:PORT]", &options.address, "Where the agent can reach the gateway (required)");
  command.option("--expires", "TIME", &options.expires, "How long the token can be used (default: 24h)");
  command.flag("--same-cluster", &options.same_cluster,
               "It takes turns with the agents that the target `agent` leads to");
  command.operand("NAME", &options.agent, "The agent's name");
  declare_gateway_choice(command, options);
}

void declare_revoke(Command& command) {
  auto& options = command.runs(revoke, kTunnelExamples);
  command.operand("NAME", &options.agent, "The agent's name");
  declare_gateway_choice(command, options);
}

}  // namespace towline::cli
