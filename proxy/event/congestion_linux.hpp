#pragma once

#include <string>

#include "proxy/base/problem.hpp"

namespace towline::event {

// Which congestion control sockets get. BBR paces with a timer for each packet, which pays on a long path and only
// costs CPU on a short one. So where the system uses it, a socket starts without, and gets it if its path proves long.
class Congestion {
 public:
  // `setting` is auto, system, or an algorithm for every socket. Until this is called, it is system.
  static Result<Congestion> choose(const std::string& setting);

  // Before a socket dials or listens: once BBR has had a connection, the kernel goes on pacing it.
  void prepare(int fd) const;
  // For a connected socket, once.
  void choose_for_path(int fd) const;

 private:
  std::string first_;
  std::string for_long_paths_;
};

}  // namespace towline::event
