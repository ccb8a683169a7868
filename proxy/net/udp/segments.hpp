#pragma once

#include <algorithm>

#include "proxy/net/udp/datagram_socket.hpp"

// In a segmented send, the system takes several datagrams as one, and cuts that up again.
namespace towline::net {

// The system's limits for one such send.
constexpr std::size_t kMaxSegments = 64;
constexpr std::size_t kMaxSegmentedBytes = 65000;

// How many of the first datagrams can go as one: they have one size of at most `largest`, but for a shorter last one.
inline std::size_t segment_count(Datagrams datagrams, std::size_t largest) {
  const auto size = datagrams.front().size();
  if (size == 0 || size > largest) return 1;
  const auto most = std::min({datagrams.size(), kMaxSegments, kMaxSegmentedBytes / size});
  std::size_t count = 1;
  while (count < most && datagrams[count].size() == size) ++count;
  return count < most && !datagrams[count].empty() && datagrams[count].size() < size ? count + 1 : count;
}

}  // namespace towline::net
