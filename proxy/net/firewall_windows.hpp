#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proxy/base/problem.hpp"

// What Windows Defender Firewall says of itself. The calls block, and need no administrator.
namespace towline::win32 {

struct Firewall {
  enum class Policy : std::uint8_t {
    follows_rules,
    ignores_local_rules,  // only those of group policy count
    blocks_all,
  };

  // One that is enabled, for inbound TCP or UDP, and that does not just block some peers.
  struct Rule {
    std::string name;
    std::string program;  // empty for any
    std::string ports;    // "*", or a list such as "6443,30000-32767"
    bool allows = false;
    bool udp = false;
    bool for_public = false;   // it applies to all peers on networks whose profile is Public
    bool for_private = false;  // and to those with Private or Domain
  };

  // Why no rule of this PC would let a client in, if so.
  [[nodiscard]] std::optional<Problem> obstacle() const;

  Policy policy = Policy::follows_rules;
  bool policy_everywhere = true;  // if not, it holds only for some of the profiles in use
  bool enabled = true;            // by this PC's own setting, which a policy can override
  std::vector<Rule> rules;
};

// Returns nullopt if Windows does not tell.
std::optional<Firewall> read_firewall();
// Whether Windows counts a network that is in use as Public. False when it cannot say.
bool on_public_network();
// What to tell the user of that.
Problem public_network_problem();

}  // namespace towline::win32
