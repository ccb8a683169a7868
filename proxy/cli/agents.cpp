#include <fmt/chrono.h>

#include "proxy/base/encoding.hpp"
#include "proxy/base/json.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cli/instance.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cli/state.hpp"
#include "proxy/tunnel/enrolment/sightings.hpp"

namespace towline::cli {
namespace {

// What is stored, unless a running gateway knows better. Sightings are by key, so another gateway's do no harm.
tunnel::Sightings latest_sightings(const std::filesystem::path& directory) {
  auto sightings = tunnel::read_sightings(directory);
  for (const auto& server : admin::trusted_servers()) {
    for (const auto& [key, seen] : tunnel::sightings_of(admin::ask_briefly(server, "agents"))) {
      if (seen.connected || seen.at >= sightings[key].at) sightings[key] = seen;
    }
  }
  return sightings;
}

Json time_json(std::int64_t seconds) {
  static constexpr std::int64_t kYear9999 = 253'370'764'800;
  if (seconds <= 0 || seconds > kYear9999) return nullptr;
  return fmt::format("{:%FT%TZ}", fmt::gmtime(static_cast<std::time_t>(seconds)));
}

std::string state_of(const tunnel::AgentRecord& agent, const tunnel::Sighting& seen) {
  if (seen.connected) return "connected";
  return agent.key ? "enrolled" : "invited";
}

Json agent_json(const tunnel::AgentRecord& agent, const tunnel::Sighting& seen) {
  return {{"name", agent.name},
          {"state", state_of(agent, seen)},
          {"same_cluster", agent.same_cluster},
          {"last_seen", time_json(seen.at)},
          {"address", seen.address},
          {"version", seen.version},
          {"ports", seen.ports},
          {"offers", seen.offers},
          {"token_expires", time_json(agent.invitation ? agent.expires : 0)}};
}

Row agent_row(const tunnel::AgentRecord& agent, const tunnel::Sighting& seen) {
  const auto now = std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  auto ports = seen.offers.empty() ? list_text(config::as_ranges(seen.ports, config::Protocol::tcp)) : seen.offers;
  for (auto comma = ports.find(", "); comma != std::string::npos; comma = ports.find(", ")) ports.erase(comma + 1, 1);
  auto last_seen = seen.at == 0 ? "" : age_text(now - static_cast<double>(seen.at)) + " ago";
  if (seen.connected) last_seen = "now";
  const auto left = static_cast<double>(agent.expires) - now;
  const auto token = left > 0 ? "expires in " + age_text(left) : "has expired";
  return {agent.name,
          state_of(agent, seen),
          last_seen,
          seen.address,
          seen.version,
          ports,
          agent.invitation ? token : "",
          agent.same_cluster ? "agent" : "agent:" + agent.name};
}

Exit agents(const ListingOptions& options) {
  const auto directory = gateway_directory(options);
  if (!directory) return directory.error();
  const auto registry = tunnel::read_registry(*directory);
  if (!registry) return fail(Exit::failure, registry.error());
  const auto& found = *registry;
  if (!found) {
    return fail(Exit::failure, {.what = fmt::format("no gateway has its state in {}", path_text(*directory)),
                                .fix = "Run this on the gateway's host, with its --state-dir if it has one."});
  }
  auto sightings = latest_sightings(*directory);
  auto list = Json::array();
  std::vector<Row> rows{{"NAME", "STATE", "LAST SEEN", "ADDRESS", "VERSION", "PORTS", "UNUSED TOKEN", "TARGET"}};
  for (const auto& agent : found->members) {
    const auto seen = agent.key ? sightings[tls::to_hex(tls::view(*agent.key))] : tunnel::Sighting();
    list.push_back(agent_json(agent, seen));
    rows.push_back(agent_row(agent, seen));
  }
  if (options.json) return print(json_text(Json{{"agents", list}}) + "\n");
  return print(list.empty() ? "No agent has been invited. See `towline invite --help`.\n"
                            : table_text(std::move(rows)));
}

}  // namespace

void declare_agents(Command& command) {
  auto& options = command.runs(agents, kTunnelExamples);
  command.flag("--json", &options.json, "Print JSON");
  declare_gateway_choice(command, options);
}

}  // namespace towline::cli
