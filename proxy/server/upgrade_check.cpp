#include "proxy/server/upgrade_check.hpp"

#include "proxy/base/json.hpp"
#include "proxy/base/text.hpp"
#include "proxy/event/program.hpp"
#include "proxy/server/handover.hpp"

namespace towline::server {
namespace {

using Request = net::ListenerRegistry::Request;

constexpr std::chrono::seconds kCheckLimit{10};
constexpr std::chrono::seconds kVersionLimit{3};

std::vector<Request> requests_of(const Json& listeners) {
  std::vector<Request> requests;
  for (const auto& each : listeners) {
    const auto address = IpAddress::parse(text_of(member(each, "address")));
    if (!address) continue;
    requests.push_back({.bind = {.address = *address, .optional = member(each, "optional") == true},
                        .port = port_of(member(each, "port")),
                        .reuse_port = member(each, "reuse_port") == true,
                        .bind_option = "the address",
                        .port_option = "the port",
                        .udp = member(each, "udp") == true,
                        .count = std::max<std::uint16_t>(port_of(member(each, "count")), 1)});
  }
  return requests;
}

// Says what is wrong with a program that has not introduced itself.
Problem diagnose(const std::string& program, const event::ProcessResult& asked) {
  const auto version = event::run_program({program, "--version"}, kVersionLimit);
  if (version && version->exit_code == 0 && version->out.starts_with("towline ")) {
    return {.what = fmt::format("{} is {}, which is too old to take over", program, trim(version->out)),
            .fix = "Install a newer one. To go back to that one, restart towline."};
  }
  const auto said = event::error_summary(asked);
  return {
      .what = fmt::format("{} is not towline, or is cut short: {}{}", program,
                          asked.killed_after ? "it does not answer" : fmt::format("it exits with {}", asked.exit_code),
                          said.empty() ? "" : ", and says " + quote(said)),
      .fix = "Install it again."};
}

// The new program's error, which it has printed as "error: WHAT" and then the fix.
Problem refusal_in(const event::ProcessResult& asked) {
  static constexpr std::string_view kLabel = "error: ";
  const auto lines = split(trim(asked.err), '\n');
  if (!lines.front().starts_with(kLabel))
    return {.what = fmt::format("it exits with {}", asked.exit_code), .fix = "Install it again."};
  return {.what = std::string(lines.front().substr(kLabel.size())),
          .fix = join(std::vector<std::string>(lines.begin() + 1, lines.end()), "\n")};
}

}  // namespace

std::string introduction(std::string_view version) {
  return json_text(Json{{"towline", version}, {"formats", Json::array({Handover::kFormat})}}) + "\n";
}

std::string acceptance(const config::Config& config) {
  auto listeners = Json::array();
  const auto add = [&](const std::vector<config::Bind>& binds, const config::PortMap& map, bool reuse_port) {
    for (const auto& [address, optional] : binds)
      listeners.push_back({{"address", address.text()},
                           {"port", map.listen},
                           {"count", map.count},
                           {"udp", map.is_udp()},
                           {"optional", optional},
                           {"reuse_port", reuse_port}});
  };
  for (const auto& route : config.routes) {
    for (const auto& map : route.ports) add(route.binds, map, route.reuse_port);
  }
  for (const auto& own : {config.gateway, config.metrics}) {
    if (own) add(own->binds, {.listen = own->port, .target = std::nullopt}, false);
  }
  return json_text(Json{{"listeners", listeners}}) + "\n";
}

Result<std::vector<Request>> ask_new_program(const std::vector<std::string>& command) {
  const auto& program = command.front();
  auto asking = command;
  asking.insert(asking.begin() + 1, {kCheckCommand, "--"});
  const auto asked = event::run_program(asking, kCheckLimit);
  if (!asked) return problem(fmt::format("cannot run {}: {}", program, asked.error()), "Install it again.");
  auto lines = split(asked->out, '\n');
  lines.resize(2);
  const auto first = parse_json(std::string(lines[0]));
  const auto version = text_of(member(first, "towline"));
  if (version.empty()) return std::unexpected(diagnose(program, *asked));
  if (std::ranges::count(member(first, "formats"), Json(Handover::kFormat)) == 0) {
    return problem(fmt::format("{} is towline {}, which cannot take over from this version", program, version),
                   "Restart towline instead.");
  }
  const auto second = parse_json(std::string(lines[1]));
  if (asked->exit_code == 0 && member(second, "listeners").is_array()) return requests_of(member(second, "listeners"));
  const auto refusal = refusal_in(*asked);
  return problem(fmt::format("towline {} cannot take over: {}", version, refusal.what), refusal.fix);
}

}  // namespace towline::server
