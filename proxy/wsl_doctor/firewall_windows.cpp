// The checks of Windows Defender Firewall.
#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "proxy/base/text.hpp"
#include "proxy/wsl_doctor/checks_windows.hpp"

namespace towline::wsl_doctor {
namespace {

using Rule = win32::Firewall::Rule;

// A rule without a program and without ports is limited in some other way, such as to one app of the Store.
bool covers(const Rule& rule, const std::string& program, std::uint16_t port, bool udp) {
  if (rule.udp != udp || !(rule.program.empty() || lower(rule.program) == lower(program))) return false;
  if (rule.ports == "*") return !rule.program.empty();
  return std::ranges::any_of(split(rule.ports, ','), [&](std::string_view item) {
    const auto listed = config::parse_port_map(item);
    return listed && listed->contains(port, false);
  });
}

Check check_rules(const win32::Firewall& firewall, bool on_public_network, const std::string& program,
                  std::span<const Port> ports) {
  const Subject subject("firewall");
  std::vector<config::PortMap> closed;
  bool all_public = true;
  for (const auto& port : ports) {
    std::vector<Rule> rules;
    std::ranges::copy_if(firewall.rules, std::back_inserter(rules), [&](const Rule& rule) {
      return covers(rule, program, port.map.listen, port.map.is_udp()) && (rule.for_private || rule.for_public);
    });
    if (const auto blocking = std::ranges::find(rules, false, &Rule::allows); blocking != rules.end()) {
      return subject.failed(fmt::format("the rule {} blocks port {}, and overrides any that allows it",
                                        quote(blocking->name), port.map.text()),
                            "Delete it in wf.msc. Dismissing the firewall's prompt makes such a rule.");
    }
    if (on_public_network ? rules.empty() : std::ranges::none_of(rules, &Rule::for_private)) closed.push_back(port.map);
    all_public = all_public && std::ranges::any_of(rules, &Rule::for_public);
  }
  const auto on_public = win32::public_network_problem();
  if (!closed.empty()) {
    return subject.failed("no rule admits " + list_text(closed) + (on_public_network ? " from a Public network" : ""),
                          on_public_network
                              ? on_public.fix
                              : "Run `towline service install` with your command, and agree when Windows asks.");
  }
  return on_public_network && !all_public ? subject.check(Check::Status::note, on_public.what, on_public.fix)
                                          : subject.ok("its rules admit each port");
}

}  // namespace

Check check_firewall(const win32::Firewall& firewall, bool on_public_network, const std::string& program,
                     std::span<const Port> ports) {
  if (const auto obstacle = firewall.obstacle()) {
    const auto status = firewall.policy_everywhere ? Check::Status::failed : Check::Status::note;
    return Subject("firewall").check(status, obstacle->what, obstacle->fix);
  }
  auto check = check_rules(firewall, on_public_network, program, ports);
  if (firewall.enabled || check.status == Check::Status::ok) return check;
  return Subject("firewall").note("it is off, unless a policy turns it on; if so, " + check.detail);
}

}  // namespace towline::wsl_doctor
