#pragma once

#include <list>
#include <string>
#include <string_view>
#include <vector>

namespace towline::udp {

// Does the work that the sender of a VXLAN datagram has left to its network card: the checksum of the inner packet, and
// cutting a large TCP packet into segments. A datagram that comes over a virtual link has met no card, and the kernel's
// note of what remains to be done does not pass a socket.
class VxlanOffload {
 public:
  // Replaces the datagrams that need it. The new ones are valid until the next call.
  void finish(std::vector<std::string_view>& datagrams);

 private:
  std::list<std::string> made_;
  std::vector<std::string_view> finished_;
};

}  // namespace towline::udp
