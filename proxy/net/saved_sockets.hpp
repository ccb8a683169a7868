#pragma once

#include <memory_resource>
#include <unordered_map>
#include <vector>

#include "proxy/net/udp/datagram_channel.hpp"
#include "proxy/net/socket.hpp"
#include "proxy/os/exec.hpp"

// Sockets as they pass from one program to the next in an upgrade.
namespace towline::net {

// A host's name, and what it last resolved to.
struct SavedName {
  static auto fields(auto& r) { return std::tie(r.name, r.addresses); }

  std::string name;
  std::vector<IpAddress> addresses;
};

// What the kernel does not know about a TCP socket, or would report only once.
struct SavedSocket {
  static auto fields(auto& r) {
    return std::tie(r.id, r.descriptor, r.error, r.dialled_port, r.connected, r.resets, r.writing_ended,
                    r.fin_before_failure, r.urgent, r.path_checked, r.kept_alive);
  }

  SocketId id = 0;
  std::uint32_t descriptor = 0;
  std::uint16_t error = 0;  // an errno value
  std::uint16_t dialled_port = 0;
  bool connected = false;
  bool resets = false;
  bool writing_ended = false;
  bool fin_before_failure = false;
  bool urgent = false;
  bool path_checked = false;
  bool kept_alive = false;
};

// The connected UDP socket of a DatagramChannel.
struct SavedDatagramSocket {
  static auto fields(auto& r) { return std::tie(r.id, r.descriptor); }

  SocketId id = 0;
  std::uint32_t descriptor = 0;
};

struct SavedListener {
  static auto fields(auto& r) { return std::tie(r.at, r.descriptor); }

  Endpoint at;
  std::uint32_t descriptor = 0;
};

// Makes a TCP socket from an inherited descriptor. Returns null if that fails.
std::unique_ptr<Socket> restore_socket(event::Loop& loop, const SavedSocket& saved,
                                       os::InheritedDescriptors& descriptors);

// Holds the restored sockets until their streams take them.
class RestoredSockets {
 public:
  void reserve(std::size_t count) { sockets_.reserve(count); }
  void add(SocketId id, std::unique_ptr<Socket> socket) {
    if (socket) sockets_[id] = std::move(socket);
  }
  // Null for the id 0. For a socket that was not carried, returns one that has failed, so that its stream ends as after
  // any other failure: the other side first gets all that was read.
  std::unique_ptr<Socket> take(SocketId id);
  [[nodiscard]] bool has_had(SocketId id) const { return sockets_.contains(id); }

  void add_channel(SocketId id, std::unique_ptr<DatagramChannel> channel) { channels_[id] = std::move(channel); }
  // Null if it was not carried.
  std::unique_ptr<DatagramChannel> take_channel(SocketId id) { return std::move(channels_[id]); }

 private:
  std::unordered_map<SocketId, std::unique_ptr<DatagramChannel>> channels_;
  std::pmr::monotonic_buffer_resource nodes_;  // side by side, so that look-ups stay in the cache while streams wait
  std::pmr::unordered_map<SocketId, std::unique_ptr<Socket>> sockets_{&nodes_};
};

}  // namespace towline::net
