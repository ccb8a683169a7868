#pragma once

#include <string>

#include "proxy/base/problem.hpp"

namespace towline::event {

// Chooses each socket's congestion control. BBR paces with a timer for each packet, which pays on a long path and only
// costs CPU on a short one. So where the system defaults to BBR, a socket starts with cubic or reno, and switches to
// BBR if its round trip proves long.
class Congestion {
 public:
  // `setting` is auto, system, or an algorithm for every socket. A default-constructed Congestion acts as system.
  static Result<Congestion> choose(const std::string& setting);

  // Sets the initial algorithm. Call it before connect or listen: the kernel keeps pacing a connection that began with
  // BBR.
  void prepare(int fd) const;
  // The same for a listener from before an upgrade, which may have had another setting.
  void prepare_inherited(int fd) const;
  // Switches a connected socket to BBR if the setting is auto and the round trip is long. Call it once per socket.
  void choose_for_path(int fd) const;

 private:
  std::string system_;
  std::string first_;
  std::string for_long_paths_;
};

}  // namespace towline::event
