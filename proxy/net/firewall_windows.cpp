#include "proxy/net/firewall_windows.hpp"

#include "proxy/os/com_windows.hpp"
// After windows.h, which they need.
#include <netfw.h>
#include <netlistmgr.h>

namespace towline::win32 {
namespace {

constexpr long kAnyProtocol = 256;  // NET_FW_IP_PROTOCOL_ANY, which mingw-w64 lacks

// Requires connectivity, to skip WSL's own adapter: that is Public too, but leads to no other network.
bool is_public_and_in_use(INetwork& network) {
  static constexpr unsigned kInUse = NLM_CONNECTIVITY_IPV4_LOCALNETWORK | NLM_CONNECTIVITY_IPV4_INTERNET |
                                     NLM_CONNECTIVITY_IPV6_LOCALNETWORK | NLM_CONNECTIVITY_IPV6_INTERNET;
  NLM_NETWORK_CATEGORY category{};
  NLM_CONNECTIVITY connectivity{};
  return network.GetCategory(&category) == S_OK && category == NLM_NETWORK_CATEGORY_PUBLIC &&
         network.GetConnectivity(&connectivity) == S_OK && (static_cast<unsigned>(connectivity) & kInUse) != 0;
}

void append_rule(std::vector<Firewall::Rule>& rules, const ComObject<INetFwRule>& rule, long profiles_in_use) {
  if (com_get(rule, &INetFwRule::get_Enabled) == VARIANT_FALSE ||
      com_get(rule, &INetFwRule::get_Direction) != NET_FW_RULE_DIR_IN ||
      !com_get(rule, &INetFwRule::get_ServiceName).empty())
    return;
  const auto protocol = com_get(rule, &INetFwRule::get_Protocol);
  const auto profiles = com_get(rule, &INetFwRule::get_Profiles) & profiles_in_use;
  const auto ports = com_get(rule, &INetFwRule::get_LocalPorts);
  const bool allows = com_get(rule, &INetFwRule::get_Action) == NET_FW_ACTION_ALLOW;
  const bool any_peer = com_get(rule, &INetFwRule::get_RemoteAddresses) == "*";
  if (!allows && !any_peer) return;
  for (const auto each : {NET_FW_IP_PROTOCOL_TCP, NET_FW_IP_PROTOCOL_UDP}) {
    if (protocol != each && protocol != kAnyProtocol) continue;
    rules.push_back({.name = com_get(rule, &INetFwRule::get_Name),
                     .program = com_get(rule, &INetFwRule::get_ApplicationName),
                     .ports = ports.empty() ? "*" : ports,
                     .allows = allows,
                     .udp = each == NET_FW_IP_PROTOCOL_UDP,
                     .for_public = any_peer && (profiles & NET_FW_PROFILE2_PUBLIC) != 0,
                     .for_private = (profiles & ~NET_FW_PROFILE2_PUBLIC) != 0});
  }
}

}  // namespace

std::optional<Problem> Firewall::obstacle() const {
  if (policy == Policy::follows_rules) return std::nullopt;
  const std::string where = policy_everywhere ? "" : ", on some of its networks";
  const std::string or_tunnel = "\nOr use `towline agent`, which only dials out.";
  if (policy == Policy::blocks_all) {
    return Problem{
        .what = "the firewall blocks all incoming connections, whatever its rules say" + where,
        .fix = "Turn that off in Windows Security, under Firewall & network protection, or ask who manages this PC." +
               or_tunnel};
  }
  return Problem{
      .what = "a policy has the firewall ignore this PC's own rules" + where,
      .fix = "Ask who manages this PC for a rule in that policy, for towline.exe and its ports." + or_tunnel};
}

Problem public_network_problem() {
  return {
      .what = "this host is on a network whose profile is Public, where the firewall stays closed without --public",
      .fix =
          "If workers come from there, find it with Get-NetConnectionProfile, and as administrator in PowerShell run:\n"
          "  Set-NetConnectionProfile -Name 'NAME' -NetworkCategory Private\n"
          "Or install again, with --public before the --."};
}

std::optional<Firewall> read_firewall() {
  const ComSession session;
  const auto policy = com_create<INetFwPolicy2>(__uuidof(NetFwPolicy2));
  NET_FW_MODIFY_STATE state{};
  const auto result = policy ? policy->get_LocalPolicyModifyState(&state) : E_FAIL;
  const auto list = com_get(com_get(policy, &INetFwPolicy2::get_Rules), &INetFwRules::get__NewEnum);
  const auto rules = com_cast<IEnumVARIANT>(list.get());
  if (result < 0 || !rules) return std::nullopt;

  Firewall firewall{.policy_everywhere = result == S_OK, .enabled = false, .rules = {}};
  if (state == NET_FW_MODIFY_STATE_GP_OVERRIDE) firewall.policy = Firewall::Policy::ignores_local_rules;
  if (state == NET_FW_MODIFY_STATE_INBOUND_BLOCKED) firewall.policy = Firewall::Policy::blocks_all;
  // WSL's adapter counts as Public, but is not always among the profiles in use.
  const auto profiles = com_get(policy, &INetFwPolicy2::get_CurrentProfileTypes) | NET_FW_PROFILE2_PUBLIC;
  for (const auto profile : {NET_FW_PROFILE2_DOMAIN, NET_FW_PROFILE2_PRIVATE, NET_FW_PROFILE2_PUBLIC}) {
    VARIANT_BOOL on = VARIANT_FALSE;
    if ((profiles & profile) != 0) policy->get_FirewallEnabled(profile, &on);
    firewall.enabled = firewall.enabled || on != VARIANT_FALSE;
  }
  // NOLINTBEGIN(*-union-access): a VARIANT is one
  for (VARIANT item{}; rules->Next(1, &item, nullptr) == S_OK; VariantClear(&item)) {
    if (item.vt == VT_DISPATCH) append_rule(firewall.rules, com_cast<INetFwRule>(item.pdispVal), profiles);
  }
  // NOLINTEND(*-union-access)
  return firewall;
}

bool on_public_network() {
  const ComSession session;
  const auto manager = com_create<INetworkListManager>(__uuidof(NetworkListManager));
  IEnumNetworks* list = nullptr;
  if (!manager || manager->GetNetworks(NLM_ENUM_NETWORK_CONNECTED, &list) != S_OK) return false;
  const ComObject<IEnumNetworks> networks(list);
  for (INetwork* next = nullptr; networks->Next(1, &next, nullptr) == S_OK;) {
    if (is_public_and_in_use(*ComObject<INetwork>(next))) return true;
  }
  return false;
}

}  // namespace towline::win32
