#pragma once

#include <map>
#include <set>

#include "proxy/admin/snapshot.hpp"

namespace towline::admin {

// What a running process says of itself, in JSON.
std::string status_answer(const Snapshot& snapshot);

// The later of two such answers, with the rates between them. Whatever they hold is safe for a terminal after this.
std::string status_json(const std::string& before, const std::string& after);
std::string status_text(const std::string& before, const std::string& after);

// The listeners that such an answer lists, each with its targets.
std::map<Endpoint, std::set<std::string>> relayed_ports(const std::string& answer);

// Whether a process has got to work: it listens, and as an agent it has logged in. Its targets do not count.
struct Readiness {
  enum class State : std::uint8_t {
    ready,
    starting,
    retrying,  // it can get there by itself
    failed,    // it cannot
  };

  State state = State::ready;
  std::string reason;
};

struct InstanceInfo {
  std::string name;
  std::string command;
  bool dialling = false;
  bool is_service = false;
  Readiness readiness;
};

// For one who looks for a process, and must not set off its dials.
std::string who_answer(const InstanceInfo& who);
// Of either answer. Its name is empty if that is none.
InstanceInfo info_of(const std::string& answer);

}  // namespace towline::admin
