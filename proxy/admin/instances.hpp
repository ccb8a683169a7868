#pragma once

#include "proxy/admin/status.hpp"
#include "proxy/base/problem.hpp"
#include "proxy/net/local_socket.hpp"

// Finds and queries the towline processes on this host. The queries block.
namespace towline::admin {

// Turns a --name value into the system's service name, such as "towline-NAME". The result is a valid --name for the
// same service.
Result<std::string> service_name(const std::string& given);

struct Instance {
  net::LocalAddress address;  // includes the process's name, if known
  InstanceInfo info;
  Result<std::string> answer;  // the reply to `who`, or why there was none
};

std::vector<Instance> list_instances();
// Returns the processes with the name or process id `wanted`, or all if it is empty. Other users' processes count only
// if none of this user's or a service's matches, so that nobody can interfere by taking a name.
std::vector<Instance> find_instances(const std::string& wanted);
std::string instances_json(const std::vector<Instance>& instances);

Result<std::string> ask_instance(const net::LocalAddress& address, const std::string& request, Duration limit);

// The wire format of a reload's result, sent to `towline reload`. On success the text says which file was read.
std::string encode_outcome(const Result<std::string>& outcome);
Result<std::string> decode_outcome(const std::string& answer);

}  // namespace towline::admin
