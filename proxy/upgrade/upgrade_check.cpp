#include "proxy/upgrade/upgrade_check.hpp"

#include <algorithm>
#include <filesystem>

#include "proxy/base/encoding.hpp"
#include "proxy/base/json.hpp"
#include "proxy/base/text.hpp"
#include "proxy/event/program.hpp"
#include "proxy/upgrade/handover.hpp"

namespace towline::upgrade {
namespace {

constexpr std::chrono::seconds kCheckLimit{10};

std::vector<WantedListeners> requests_of(const Json& listeners) {
  std::vector<WantedListeners> requests;
  for (const auto& each : listeners) {
    const auto address = IpAddress::parse(text_of(member(each, "address")));
    if (!address) continue;
    requests.push_back({.first = {.bind = {.address = *address, .optional = member(each, "optional") == true},
                                  .port = port_of(member(each, "port")),
                                  .reuse_port = member(each, "reuse_port") == true,
                                  .bind_option = "the address",
                                  .port_option = "the port",
                                  .udp = member(each, "udp") == true},
                        .count = std::max<std::uint16_t>(port_of(member(each, "count")), 1)});
  }
  return requests;
}

std::vector<std::string> texts_of(const Json& list) {
  std::vector<std::string> texts;
  std::ranges::transform(list, std::back_inserter(texts), text_of);
  return texts;
}

Successor successor_of(const Json& answer) {
  Successor successor{.listeners = requests_of(member(answer, "listeners")), .ports = {}, .keys = {}};
  if (const auto& ports = member(answer, "ports"); ports.is_array()) {
    auto& all = successor.ports.emplace();
    for (const auto& each : ports) {
      const auto map = config::parse_port_map(text_of(member(each, "ports"))).value_or(config::PortMap());
      all.push_back({.route = text_of(member(each, "route")),
                     .listen = text_of(member(each, "listen")),
                     .map = map,
                     .ingress = member(each, "agent") == true ? route::ingress::Tunnel{} : route::listener_for(map),
                     .targets = {}});
      for (const auto& label : member(each, "targets")) all.back().targets.emplace_back(text_of(label));
    }
  }
  if (const auto& keys = member(answer, "keys"); keys.is_object()) {
    auto& all = successor.keys.emplace();
    for (const auto& each : keys.items()) all[each.key()] = texts_of(each.value());
  }
  return successor;
}

Problem why_not_started(const std::string& program, const std::string& cause) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const auto status = fs::status(to_path(program), ignored);
  const bool in_place = is_regular_file(status) && (status.permissions() & fs::perms::owner_exec) != fs::perms::none;
  return {.what = fmt::format("cannot run {}: {}", program, cause),
          .fix = in_place ? "If the process is short of descriptors, threads or memory, raise that limit with prlimit."
                          : "Install it again."};
}

// Says what is wrong with a program that has not introduced itself.
Problem diagnose(const std::string& program, const event::ProcessResult& asked) {
  const auto said = event::error_summary(asked);
  if (said.contains("error while loading shared libraries")) {
    return {.what = fmt::format("cannot run {}: {}", program, said),
            .fix = "Install that library. If it is there, raise the process's limits on descriptors and memory."};
  }
  return {.what = fmt::format("{} is not towline, or is cut short: {}, and says {}", program,
                              asked.killed_after ? "it does not end" : fmt::format("it exits with {}", asked.exit_code),
                              asked.out.empty() && asked.err.empty() ? "nothing" : quote(said)),
          .fix = "Install it again."};
}

// The new program's error, which it has printed as "error: WHAT" and then the fix.
Problem refusal_in(const event::ProcessResult& asked) {
  static constexpr std::string_view kLabel = "error: ";
  const auto lines = split(trim(asked.err), '\n');
  if (const auto first = std::ranges::find_if(lines, [](std::string_view line) { return line.starts_with(kLabel); });
      first != lines.end()) {
    return {.what = std::string(first->substr(kLabel.size())),
            .fix = join(std::vector<std::string>(first + 1, lines.end()), "\n")};
  }
  if (asked.killed_after) {
    return {.what = fmt::format("it has not read its configuration and state within {}", duration_text(kCheckLimit)),
            .fix = "Each must be a file that can be read again, not stdin or a pipe."};
  }
  return {.what = fmt::format("it exits with {}{}", asked.exit_code,
                              lines.back().empty() ? "" : ", and says " + quote(lines.back())),
          .fix = "Raise the process's limit on memory, if it has one. Otherwise install the program again."};
}

}  // namespace

std::string introduction(std::string_view version) {
  return json_text(Json{{"towline", version}, {"formats", Json::array({Handover::kFormat})}}) + "\n";
}

std::string acceptance(const config::Config& config, const std::vector<route::PortKey>& ports,
                       const Successor::Keys& keys) {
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
  auto told = Json::array();
  for (const auto& port : ports) {
    auto targets = Json::array();
    for (const auto& label : port.targets) targets.push_back(label.text);
    told.push_back({{"route", port.route},
                    {"listen", port.listen},
                    {"ports", port.map.text()},
                    {"agent", port.is_tunnel()},
                    {"targets", targets}});
  }
  return json_text(Json{{"listeners", listeners}, {"ports", told}, {"keys", keys}}) + "\n";
}

Result<Successor> ask_new_program(const std::vector<std::string>& command) {
  const auto& program = command.front();
  auto asking = command;
  asking.insert(asking.begin() + 1, {kCheckCommand, "--"});
  const auto asked = event::run_program(asking, kCheckLimit);
  if (!asked) return std::unexpected(why_not_started(program, asked.error()));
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
  if (asked->exit_code == 0 && member(second, "listeners").is_array()) return successor_of(second);
  const auto refusal = refusal_in(*asked);
  return problem(fmt::format("towline {} cannot take over: {}", version, refusal.what), refusal.fix);
}

}  // namespace towline::upgrade
