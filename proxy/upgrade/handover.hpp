#pragma once

#include "proxy/os/exec.hpp"
#include "proxy/upgrade/schema.hpp"

namespace towline::upgrade {

// The outermost record. Its payload is not its own, but lies in the streams that it was made from, or in the bytes that
// it was decoded from.
struct Handover {
  static constexpr std::uint16_t kFormat = 1;
  static auto fields(auto& r) {
    return std::tie(r.version, r.started, r.log_level, r.reloads, r.failed_reloads, r.free_descriptors, r.admin_socket,
                    r.poller, r.listeners, r.sockets, r.relay, r.tunnels, r.udp_listeners, r.udp_sockets);
  }

  static Result<Handover> decode(std::string_view bytes);
  // Returns the parts of the encoding in order. Those that are not payload lie in `buffer`.
  std::vector<std::span<const char>> encode(std::string& buffer) const;
  // Every descriptor that is passed on.
  [[nodiscard]] std::vector<std::uint32_t> descriptors() const;

  std::string version;  // of the program that wrote it
  Duration started{0};
  std::optional<log::Level> log_level;  // if `log-level` has changed it
  std::uint64_t reloads = 0;
  std::uint64_t failed_reloads = 0;
  std::uint64_t free_descriptors = 0;  // before any listener or stream had one
  std::optional<std::uint32_t> admin_socket;
  std::optional<std::uint32_t> poller;
  std::vector<saved::Listener> listeners;
  std::vector<saved::Socket> sockets;
  saved::Relay relay;
  saved::Tunnels tunnels;
  std::vector<saved::Listener> udp_listeners;
  std::vector<saved::UdpSocket> udp_sockets;
};

// A handover that this program has received, with the bytes and the descriptors that came with it.
struct Inheritance {
  Inheritance(memory::Block bytes, Handover received)
      : mapping(std::move(bytes)), handover(std::move(received)), descriptors(handover.descriptors()) {}

  memory::Block mapping;
  Handover handover;
  os::InheritedDescriptors descriptors;
};

}  // namespace towline::upgrade
