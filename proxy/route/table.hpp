#pragma once

#include <list>
#include <map>
#include <string>

#include "config/config.hpp"
#include "proxy/route/port.hpp"

namespace towline::route {

// The routes of a Config as live objects. It binds nothing. The Config must outlive it.
class Table {
 public:
  Table(io::Loop& loop, const config::Config& config);

  // Runs the loop until names have resolved, for a second at most, and refuses a target that leads back here.
  Result<void> check();

  std::list<Port>& ports() { return ports_; }
  std::list<target::Target>& targets() { return targets_; }
  target::ThisHost& this_host() { return this_host_; }

 private:
  void await_names();

  io::Loop& loop_;
  target::ThisHost this_host_;
  std::map<std::string, target::Host> hosts_;
  std::list<target::Target> targets_;
  std::list<Port> ports_;
};

}  // namespace towline::route
