#pragma once

#include "proxy/admin/status.hpp"
#include "proxy/base/problem.hpp"
#include "proxy/net/local_socket.hpp"

// Finding and asking the towline processes of this host. All of this blocks.
namespace towline::admin {

// The name that the system knows. Giving that as --name means the same service.
Result<std::string> service_name(const std::string& given);

struct Instance {
  net::LocalAddress address;  // with its name, if that can be had
  InstanceInfo info;
  Result<std::string> answer;  // or why it gives none
};

std::vector<Instance> list_instances();
// Those with that name or process id, or with any if it is empty. Other users' count only if neither this user nor a
// service has one, so that nobody can get in the way by taking a name.
std::vector<Instance> find_instances(const std::string& wanted);
std::string instances_json(const std::vector<Instance>& instances);

Result<std::string> ask_instance(const net::LocalAddress& address, const std::string& request, Duration limit);

// How a reload has ended, on its way to the command. The value says what was read.
std::string encode_outcome(const Result<std::string>& outcome);
Result<std::string> decode_outcome(const std::string& answer);

}  // namespace towline::admin
