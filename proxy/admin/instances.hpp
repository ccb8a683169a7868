#pragma once

#include <nlohmann/json_fwd.hpp>

#include "proxy/admin/status.hpp"
#include "proxy/base/problem.hpp"
#include "proxy/net/local_socket.hpp"

// Finds and queries the towline processes on this host. The queries block.
namespace towline::admin {

constexpr std::chrono::seconds kAnswerLimit{30};

// Turns a --name value into the system's service name, such as "towline-NAME". The result is a valid --name for the
// same service.
Result<std::string> service_name(const std::string& given);

struct Instance {
  // Fails at once if the process did not answer `who`.
  [[nodiscard]] Result<std::string> ask(const std::string& request, Duration limit = kAnswerLimit) const;

  net::LocalAddress address;  // includes the process's name, if known
  InstanceInfo info;
  Result<std::string> answer;  // the reply to `who`, or why there was none
};

std::vector<Instance> list_instances();
// Returns the processes with the name or process id `wanted`, or all if it is empty. Other users' processes count only
// if none of this user's or a service's matches, so that nobody can interfere by taking a name.
std::vector<Instance> find_instances(const std::string& wanted);

// The processes of this user, and the services.
std::vector<net::LocalAddress> trusted_servers();
// For a request that the command can do without. The answer is no object if there is none soon.
nlohmann::json ask_briefly(const net::LocalAddress& address, const std::string& request);

// What a command has done.
struct Done {
  std::string text;
  std::optional<Problem> warning;
};

// The wire format of a command's result.
std::string encode_outcome(const Result<Done>& outcome);
std::string encode_outcome(const Result<std::string>& outcome);
Result<Done> decode_outcome(const Result<std::string>& answer);

// Its open streams and UDP flows, the oldest first.
Result<nlohmann::json> fetch_streams(const Instance& instance);
// As in "stream 17, from 192.168.77.20:50312 to port 6443".
std::string stream_name(std::uint64_t id, std::string_view client, std::uint16_t port, bool udp);

// Ends the fix of a refusal.
constexpr const char* kUnchanged = "\nNothing was changed.";
// The refusal of `action`, given a line for each stream.
Problem would_cut(std::string_view action, const std::vector<std::string>& streams);
// These fail if a stream that is open now would not outlast that. The second knows nothing of the next configuration.
Result<void> check_restart(const Instance& instance);
Result<void> check_upgrade(const Instance& instance);

// Has the process become `command`, or with an empty one the program at its own path, and waits for the result. Only
// with `force` may that cut streams.
Result<Done> upgrade_instance(const Instance& instance, const std::vector<std::string>& command, bool force);

}  // namespace towline::admin
