#pragma once

#include "proxy/base/error.hpp"
#include "proxy/base/ip.hpp"
#include "proxy/event/handle.hpp"
#include "proxy/event/loop.hpp"

namespace towline::net {

constexpr auto kNoSocket = INVALID_SOCKET;

inline Error winsock_error() {
  return Error::from_system(WSAGetLastError());
}

// Owns a Winsock socket, of which libuv only tells when it is readable.
class PolledSocket {
 public:
  PolledSocket(const IpAddress& address, int type)
      : socket_(WSASocketW(address.is_v4() ? AF_INET : AF_INET6, type, 0, nullptr, 0,
                           WSA_FLAG_OVERLAPPED | WSA_FLAG_NO_HANDLE_INHERIT)) {}
  PolledSocket(const PolledSocket&) = delete;
  PolledSocket& operator=(const PolledSocket&) = delete;
  ~PolledSocket() {
    poll_.reset();  // libuv must let go of the socket before it closes
    if (*this) closesocket(socket_);
  }

  explicit operator bool() const { return socket_ != kNoSocket; }
  [[nodiscard]] SOCKET get() const { return socket_; }
  [[nodiscard]] bool set(int level, int name, int value) const {
    return setsockopt(socket_, level, name, reinterpret_cast<const char*>(&value), sizeof(value)) == 0;
  }

  // Makes the socket non-blocking, and starts to poll it. `owner` becomes the handle's `data`.
  Error watch(event::Loop& loop, void* owner, uv_poll_cb callback) {
    int status = 0;
    const auto init = [&](uv_poll_t* poll) { return uv_poll_init_socket(loop.uv(), poll, socket_); };
    if (!poll_) poll_ = event::make_handle<uv_poll_t>(owner, status, init);
    return Error::from_uv(poll_ ? uv_poll_start(poll_.get(), UV_READABLE, callback) : status);
  }

 private:
  SOCKET socket_;
  event::Handle<uv_poll_t> poll_;
};

}  // namespace towline::net
