#include <doctest/doctest.h>

#include "proxy/wsl_doctor/checks_windows.hpp"

using namespace towline;

namespace {

// Wine has no firewall, so these are given what Windows would tell.
struct FirewallCase {
  // Empty unless the check fails.
  [[nodiscard]] std::string failure(bool on_public_network = false) const {
    const std::vector<wsl_doctor::Port> ports{
        {.map = {.listen = 6443, .target = {}}, .bound = {}},
        {.map = {.listen = 51820, .target = {}, .protocol = config::Protocol::udp}, .bound = {}}};
    const auto check = wsl_doctor::check_firewall(firewall, on_public_network, R"(C:\T\towline.exe)", ports);
    return check.status == cluster::Check::Status::failed ? check.detail : "";
  }

  win32::Firewall firewall{
      .rules = {
          {.name = "a", .program = R"(c:\t\TOWLINE.exe)", .ports = "80,6000-7000", .allows = true, .for_private = true},
          {.name = "b", .program = "", .ports = "51820", .allows = true, .udp = true, .for_private = true},
          {.name = "an app", .program = "", .ports = "*", .allows = true, .udp = true, .for_private = true},
          {.name = "another program", .program = R"(C:\other.exe)", .ports = "*", .for_private = true}}};
};

}  // namespace

TEST_CASE_FIXTURE(FirewallCase, "a port needs a rule for its protocol and for the network's profile") {
  CHECK(failure().empty());
  firewall.rules.at(1).udp = false;
  CHECK(failure() == "no rule admits 51820/udp");
  firewall.rules.at(0).for_public = !(firewall.rules.at(0).for_private = false);
  CHECK(failure() == "no rule admits 6443, 51820/udp");
  CHECK(failure(true) == "no rule admits 51820/udp from a Public network");
  firewall.enabled = false;
  CHECK(failure().empty());
}

TEST_CASE_FIXTURE(FirewallCase, "a blocking rule overrides ours") {
  firewall.rules.push_back({.name = "towline.exe", .program = R"(C:\T\towline.exe)", .ports = "*", .for_public = true});
  CHECK(failure().contains(R"(the rule "towline.exe" blocks port 6443)"));
}

TEST_CASE_FIXTURE(FirewallCase, "a policy that overrides the rules is named") {
  firewall.policy = win32::Firewall::Policy::ignores_local_rules;
  CHECK(failure() == "a policy has the firewall ignore this PC's own rules");
  firewall.policy = win32::Firewall::Policy::blocks_all;
  CHECK(failure().contains("blocks all incoming connections"));
  firewall.policy_everywhere = false;
  CHECK(failure().empty());
  CHECK(firewall.obstacle().value_or(Problem()).what.ends_with("on some of its networks"));
}
