#include <fmt/core.h>
#include <uv.h>

#include <array>
#include <cstring>

#include "proxy/net/polled_socket_windows.hpp"
#include "proxy/net/sockaddr.hpp"
#include "proxy/net/udp/segments.hpp"

// libuv's UDP handle does not tell which local address a datagram came to, so this uses Winsock, and libuv only polls.
namespace towline::net {
namespace {

constexpr int kUdpSendMessageSize = 2;  // UDP_SEND_MSG_SIZE, which mingw-w64 lacks

// The local address of a datagram.
struct PacketInfo {
  WSACMSGHDR header;
  union {
    IN_PKTINFO v4;
    IN6_PKTINFO v6;
  };
};

// The control messages of a send, which Winsock takes as one block. Either may be left out.
struct SendControls {
  struct SegmentSize {
    WSACMSGHDR header{
        .cmsg_len = sizeof(WSACMSGHDR) + sizeof(DWORD), .cmsg_level = IPPROTO_UDP, .cmsg_type = kUdpSendMessageSize};
    DWORD bytes = 0;
  };

  WSABUF block() {
    const auto first = segment.bytes == 0 ? offsetof(SendControls, source) : 0;
    const auto size = offsetof(SendControls, source) + WSA_CMSGDATA_ALIGN(source.header.cmsg_len) - first;
    return {.len = static_cast<ULONG>(size), .buf = size == 0 ? nullptr : reinterpret_cast<char*>(this) + first};
  }

  SegmentSize segment;
  PacketInfo source{};
};

// The datagrams that one wake-up reads. All sockets share it, since only the main loop has any.
//
// Each takes a call. Winsock can join them (UDP_RECV_MAX_COALESCED_SIZE), but on some machines it then does not say
// where one ends, and they would be relayed as one.
struct Received {
  static Received& shared() {
    static Received batch;
    return batch;
  }

  std::array<DatagramSocket::Message, kMaxSegments> messages;
  std::array<char, 3 * kMaxDatagram> bytes;
};

class WindowsDatagramSocket final : public DatagramSocket {
 public:
  WindowsDatagramSocket(event::Loop& loop, const IpAddress& address, bool connected, Callbacks& callbacks)
      : loop_(loop), socket_(address, SOCK_DGRAM), callbacks_(callbacks), v4_(address.is_v4()), connected_(connected) {}

  Error open(const Endpoint& endpoint) {
    const SockAddr address(endpoint);
    const GUID id = WSAID_WSARECVMSG;
    const bool opened =
        socket_ && control(SIO_GET_EXTENSION_FUNCTION_POINTER, id, static_cast<void*>(&receive_), sizeof(receive_)) &&
        socket_.set(SOL_SOCKET, SO_RCVBUF, kDatagramBuffer) && socket_.set(SOL_SOCKET, SO_SNDBUF, kDatagramBuffer) &&
        (connected_ ? ::connect(socket_.get(), address.get(), address.size()) == 0 : bind_to(endpoint));
    if (!opened) return winsock_error();
    // Zero is that option's default. A Windows that does not know it would send the joined datagrams as one.
    if (socket_.set(IPPROTO_UDP, kUdpSendMessageSize, 0)) max_segment_ = kMaxSegmentedBytes;
    return socket_.watch(loop_, this, on_poll);
  }

  Sent send(Datagrams datagrams, const DatagramPeer* to) override {
    Sent sent;
    while (!datagrams.empty()) {
      const auto joined = datagrams.first(segment_count(datagrams, max_segment_));
      const int code = send_as_one(joined, to);
      if (code == 0) {
        sent.datagrams += joined.size();
        for (const auto bytes : joined) sent.bytes += bytes.size();
      } else if (joined.size() > 1 && (code == WSAEMSGSIZE || code == WSAEINVAL || code == WSAEOPNOTSUPP)) {
        max_segment_ = joined.front().size() - 1;  // a segment must fit the path's MTU
        continue;
      } else if (code != WSAEMSGSIZE) {
        if (code != WSAEWOULDBLOCK && code != WSAENOBUFS) fail(code);
        break;
      }
      datagrams = datagrams.subspan(joined.size());
    }
    return sent;
  }

  void never_segment() override { max_segment_ = 0; }

 private:
  template <class Input>
  bool control(DWORD code, Input input, void* output = nullptr, DWORD size = 0) const {
    DWORD returned = 0;
    return WSAIoctl(socket_.get(), code, &input, sizeof(input), output, size, &returned, nullptr, nullptr) == 0;
  }

  [[nodiscard]] bool bind_to(const Endpoint& at) const {
    const SockAddr address(at);
    // Otherwise a reply to a client that has gone makes the next receive fail.
    control(SIO_UDP_CONNRESET, BOOL{FALSE});
    return socket_.set(SOL_SOCKET, SO_EXCLUSIVEADDRUSE, 1) &&
           (v4_ ? socket_.set(IPPROTO_IP, IP_PKTINFO, 1)
                : socket_.set(IPPROTO_IPV6, IPV6_V6ONLY, 1) && socket_.set(IPPROTO_IPV6, IPV6_PKTINFO, 1)) &&
           bind(socket_.get(), address.get(), address.size()) == 0;
  }

  [[nodiscard]] PacketInfo source_info(const IpAddress& local) const {
    PacketInfo info{};
    info.header = {.cmsg_len = sizeof(info.header) + (v4_ ? sizeof(info.v4) : sizeof(info.v6)),
                   .cmsg_level = v4_ ? IPPROTO_IP : IPPROTO_IPV6,
                   .cmsg_type = v4_ ? IP_PKTINFO : IPV6_PKTINFO};  // NOLINT(*-redundant-expression,*-branch-clone)
    // The address comes first in both kinds.
    std::memcpy(&info.v6.ipi6_addr, local.bytes().data(), local.bytes().size());
    return info;
  }

  // Returns zero, or Winsock's error.
  int send_as_one(Datagrams datagrams, const DatagramPeer* to) const {
    std::array<WSABUF, kMaxSegments> buffers;
    std::ranges::transform(datagrams, buffers.begin(), [](std::string_view bytes) {
      // NOLINTNEXTLINE(*-const-cast)
      return WSABUF{.len = static_cast<ULONG>(bytes.size()), .buf = const_cast<char*>(bytes.data())};
    });
    SendControls controls;
    if (datagrams.size() > 1) controls.segment.bytes = buffers.front().len;
    if (to != nullptr) controls.source = source_info(to->local);
    auto name = to != nullptr ? SockAddr(to->remote) : SockAddr();
    WSAMSG message{.name = to != nullptr ? name.get() : nullptr,
                   .namelen = to != nullptr ? name.size() : 0,
                   .lpBuffers = buffers.data(),
                   .dwBufferCount = static_cast<DWORD>(datagrams.size()),
                   .Control = controls.block(),
                   .dwFlags = 0};
    DWORD count = 0;
    return WSASendMsg(socket_.get(), &message, 0, &count, nullptr, nullptr) == 0 ? 0 : WSAGetLastError();
  }

  void fail(int code) {
    if (!connected_ || code == WSAENETRESET) return;  // that is only one datagram whose hops ran out
    // Winsock reports a closed UDP port as a reset.
    error_ = code == WSAECONNRESET ? Error::refused() : Error::from_system(code);
    loop_.call_next_iteration(report_error_);
  }

  void report_error() { callbacks_.on_error(error_); }

  static void on_poll(uv_poll_t* poll, int status, int /*events*/) {
    auto* self = static_cast<WindowsDatagramSocket*>(poll->data);
    if (self == nullptr) return;
    if (status != 0) uv_poll_start(poll, UV_READABLE, on_poll);  // libuv stops polling after an error
    self->receive_batch();
  }

  void receive_batch() {
    auto& batch = Received::shared();
    std::span<char> room(batch.bytes);
    std::size_t count = 0;
    for (std::size_t tries = 0; tries < batch.messages.size() && room.size() >= kMaxDatagram; ++tries) {
      const auto message = receive(room.first(kMaxDatagram));
      if (message) {
        batch.messages.at(count++) = *message;
        room = room.subspan(message->bytes.size());
      } else if (message.error() == WSAEWOULDBLOCK) {
        break;
      } else {
        fail(message.error());
      }
    }
    if (count > 0) callbacks_.on_messages(std::span(batch.messages).first(count), 0);
  }

  [[nodiscard]] std::expected<Message, int> receive(std::span<char> room) const {
    WSABUF buffer{.len = static_cast<ULONG>(room.size()), .buf = room.data()};
    SockAddr name;
    PacketInfo info{};
    WSAMSG header{.name = name.get(),
                  .namelen = name.size(),
                  .lpBuffers = &buffer,
                  .dwBufferCount = 1,
                  .Control = {.len = sizeof(info), .buf = reinterpret_cast<char*>(&info)},
                  .dwFlags = 0};
    DWORD count = 0;
    if (receive_(socket_.get(), &header, &count, nullptr, nullptr) != 0) return std::unexpected(WSAGetLastError());
    const std::span local(reinterpret_cast<const std::uint8_t*>(&info.v6.ipi6_addr),
                          v4_ ? sizeof(IN_ADDR) : sizeof(IN6_ADDR));
    return Message{.bytes = {room.data(), count},
                   .peer = {.remote = name.endpoint(), .local = IpAddress::from_bytes(local)}};
  }

  event::Loop& loop_;
  event::Call report_error_ = event::Call::to<&WindowsDatagramSocket::report_error>(this);
  PolledSocket socket_;
  Callbacks& callbacks_;
  LPFN_WSARECVMSG receive_ = nullptr;
  std::size_t max_segment_ = 0;
  Error error_;
  bool v4_;
  bool connected_;
};

DatagramSocket::Opened open_udp(event::Loop& loop, const Endpoint& endpoint, bool connected,
                                DatagramSocket::Callbacks& callbacks) {
  auto socket = std::make_unique<WindowsDatagramSocket>(loop, endpoint.address, connected, callbacks);
  if (const auto error = socket->open(endpoint)) return std::unexpected(error);
  return socket;
}

}  // namespace

DatagramSocket::Opened DatagramSocket::listen(event::Loop& loop, const Endpoint& at, bool /*reuse_port*/,
                                              Callbacks& callbacks) {
  return open_udp(loop, at, false, callbacks);
}

DatagramSocket::Opened DatagramSocket::connect(event::Loop& loop, const Endpoint& to, Callbacks& callbacks) {
  return open_udp(loop, to, true, callbacks);
}

DatagramSocket::Opened DatagramSocket::inherit(event::Loop& /*loop*/, int /*descriptor*/, Callbacks& /*callbacks*/) {
  return std::unexpected(Error::aborted());
}

std::string DatagramSocket::advice(Error error, const Endpoint& at, std::string_view bind) {
  if (error.kind() != Error::Kind::in_use && error.kind() != Error::Kind::denied) return {};
  return fmt::format(
      "Another program has this port, or Hyper-V or WinNAT has reserved it. Stop that, or choose an address with {}. "
      "These tell which:\n"
      "  netstat -ano | findstr :{}\n"
      "  netsh interface ipv4 show excludedportrange protocol=udp",
      bind, at.port);
}

}  // namespace towline::net
