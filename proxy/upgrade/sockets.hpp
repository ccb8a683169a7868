#pragma once

#include <bit>
#include <memory_resource>
#include <unordered_map>

#include "proxy/net/udp/datagram_channel.hpp"
#include "proxy/upgrade/handover.hpp"

// Records name their sockets by ids. The sockets themselves are in lists of the handover, or in a tunnel's session.
namespace towline::upgrade {

inline saved::SocketId id_of(const void* socket) {
  return std::bit_cast<std::uintptr_t>(socket);
}

// Adds `socket` to the list if it is a plain TCP socket. Returns whether it has.
bool save_tcp(const net::Socket& socket, std::vector<saved::Socket>& sockets);
// Takes ownership of `descriptor`. Returns null if it cannot be used.
std::unique_ptr<net::Socket> restore_tcp(event::Loop& loop, const saved::Socket& record, int descriptor);

// Holds the restored sockets until their streams take them.
class RestoredSockets {
 public:
  void reserve(std::size_t count) { sockets_.reserve(count); }
  void add(saved::SocketId id, std::unique_ptr<net::Socket> socket) {
    if (socket) sockets_[id] = std::move(socket);
  }
  // Null for the id 0. For a socket that was not carried, returns one that has failed, so that its stream ends as after
  // any other failure: the other side first gets all that was read.
  std::unique_ptr<net::Socket> take(saved::SocketId id);
  [[nodiscard]] bool has_had(saved::SocketId id) const { return sockets_.contains(id); }

  void add_channel(saved::SocketId id, std::unique_ptr<net::DatagramChannel> channel) {
    channels_[id] = std::move(channel);
  }
  // Null if it was not carried.
  std::unique_ptr<net::DatagramChannel> take_channel(saved::SocketId id) { return std::move(channels_[id]); }

 private:
  std::unordered_map<saved::SocketId, std::unique_ptr<net::DatagramChannel>> channels_;
  std::pmr::monotonic_buffer_resource nodes_;  // side by side, so that look-ups stay in the cache while streams wait
  std::pmr::unordered_map<saved::SocketId, std::unique_ptr<net::Socket>> sockets_{&nodes_};
};

}  // namespace towline::upgrade
