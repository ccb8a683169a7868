#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <set>

#include "proxy/admin/snapshot.hpp"

namespace towline::admin {

nlohmann::json traffic_json(const route::Traffic& traffic);
// As in "4.1 kB".
std::string size_text(double bytes);

// The reply to `status`: the snapshot as JSON.
std::string status_answer(const Snapshot& snapshot);

// These format the `status` reply `after`, adding the rates since the reply `before`. The output is safe to print on a
// terminal, whatever the replies contain.
std::string status_json(const std::string& before, const std::string& after);
std::string status_text(const std::string& before, const std::string& after);

// The listeners in a `status` reply, by their address and their ports as those are written, each with its targets.
using RelayedPorts = std::map<std::pair<IpAddress, std::string>, std::set<std::string>>;
RelayedPorts relayed_ports(const std::string& answer);
// Whether that reply has `text` in the last error of one of `targets`.
bool has_target_error(const std::string& answer, const std::set<std::string>& targets, std::string_view text);

// Whether a process has finished starting: it listens, has found its WSL guests and, as an agent, has logged in.
// Target health does not count.
struct Readiness {
  enum class State : std::uint8_t {
    ready,
    starting,
    retrying,  // may still become ready without help
    failed,    // cannot become ready without help
  };

  State state = State::ready;
  std::string reason;
};

struct InstanceInfo {
  std::string name;
  std::string command;
  std::string version;
  bool dialling = false;
  bool is_service = false;
  Readiness readiness;
};

// The reply to `who`: this process's name, command and readiness. Unlike `status`, it starts no probes of targets.
std::string who_answer(const InstanceInfo& who);
// Parses a reply to `who` or `status`. The name is empty if `answer` is neither.
InstanceInfo info_of(const std::string& answer);

}  // namespace towline::admin
