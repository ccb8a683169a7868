#pragma once

#include "proxy/net/socket.hpp"

namespace towline::net {

enum class ConnectState : std::uint8_t {
  connected,
  pending,   // the other host has not reported yet; bytes may be written meanwhile
  unproven,  // the other host never reports; only a reply will show that the target is there
  refused,   // no byte has reached a target, so all of them may be sent to another target
};

// Extra operations of a socket whose target is dialled by another host: an agent, or the API server's port-forward.
class RemoteConnect {
 public:
  [[nodiscard]] virtual ConnectState connect_state() const = 0;
  // On the host that dials: tells the other end that the target has been reached.
  virtual void report_connected() {}
  // Keeps `permit` alive until the other host has closed the stream too, which may be long after this socket is gone.
  virtual void keep_until_closed(const std::shared_ptr<void>& /*permit*/) {}
  // Whether a reset waits behind the unsent bytes, instead of destroying them.
  [[nodiscard]] virtual bool resets_in_order() const { return false; }

 protected:
  ~RemoteConnect() = default;
};

// The connect state of any socket. One without a RemoteConnect counts as connected.
inline ConnectState connect_state(Socket& socket) {
  const auto* remote = socket.remote_connect();
  return remote == nullptr ? ConnectState::connected : remote->connect_state();
}

}  // namespace towline::net
