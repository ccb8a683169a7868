#pragma once

#include "proxy/stream/saved_relay.hpp"
#include "proxy/tunnel/protocol/saved_session.hpp"

namespace towline::server {

// All that one program passes to the next in an upgrade. docs/handover.md specifies it. Every later release must take
// over from this format, so a field of any record in it is never removed, moved or given another type.
struct Handover {
  static constexpr std::uint16_t kFormat = 1;
  static auto fields(auto& r) {
    return std::tie(r.version, r.started, r.log_level, r.reloads, r.failed_reloads, r.free_descriptors, r.admin_socket,
                    r.poller, r.listeners, r.sockets, r.relay, r.tunnels, r.udp_listeners, r.udp_sockets);
  }

  static Result<Handover> decode(std::string_view bytes);
  [[nodiscard]] std::string encode(std::size_t expected_size = 0) const;
  // Every descriptor that is passed on.
  [[nodiscard]] std::vector<std::uint32_t> descriptors() const;

  std::string version;  // of the program that wrote it
  Duration started{0};
  std::optional<log::Level> log_level;  // if `log-level` has changed it
  std::uint64_t reloads = 0;
  std::uint64_t failed_reloads = 0;
  std::uint64_t free_descriptors = 0;  // before any listener or stream had one
  std::optional<std::uint32_t> admin_socket;
  std::optional<std::uint32_t> poller;  // only to be closed, which takes long enough to be left to a thread
  std::vector<net::SavedListener> listeners;
  std::vector<net::SavedSocket> sockets;
  route::SavedRelay relay;
  tunnel::SavedTunnels tunnels;
  std::vector<net::SavedListener> udp_listeners;
  std::vector<net::SavedDatagramSocket> udp_sockets;
};

// A handover that this program has received, with the descriptors that came with it.
struct Inheritance {
  explicit Inheritance(Handover received) : handover(std::move(received)), descriptors(handover.descriptors()) {}

  Handover handover;
  os::InheritedDescriptors descriptors;
};

}  // namespace towline::server
