#include <fmt/core.h>
#include <linux/sock_diag.h>
#include <netinet/udp.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "proxy/base/memory.hpp"
#include "proxy/event/poller_linux.hpp"
#include "proxy/event/turns.hpp"
#include "proxy/net/socket_options_linux.hpp"
#include "proxy/net/tcp/listener.hpp"
#include "proxy/net/udp/segments.hpp"

namespace towline::net {
namespace {

// One iteration of the loop reads about this many messages. More would let each client's datagrams be
// sent in larger groups, and let a flood delay the streams for longer.
constexpr std::size_t kReceiveBatch = 128;
// A buffer that has overflowed holds more messages than this, or more bytes.
constexpr std::size_t kLongQueue = 8;
constexpr std::size_t kLongQueueBytes = std::size_t{32} * 1024;

// All UDP sockets share one budget, so that a flood on many ports delays streams no more than one.
struct DatagramTurns : event::Turns {
  explicit DatagramTurns(event::Loop& loop) : Turns(loop, kReceiveBatch) {}
};

// Room for the control messages of one datagram.
struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(sizeof(in6_pktinfo)) + CMSG_SPACE(sizeof(int))> bytes;
};

template <class T>
T control_value(const cmsghdr* header) {
  T value{};
  std::memcpy(&value, CMSG_DATA(header), sizeof(value));
  return value;
}

template <class T>
void append_control(msghdr& message, int level, int type, const T& value) {
  auto* header = reinterpret_cast<cmsghdr*>(static_cast<char*>(message.msg_control) + message.msg_controllen);
  *header = {.cmsg_len = CMSG_LEN(sizeof(value)), .cmsg_level = level, .cmsg_type = type};
  std::memcpy(CMSG_DATA(header), &value, sizeof(value));
  message.msg_controllen += CMSG_SPACE(sizeof(value));
}

// Makes the datagram leave from `local`. Otherwise a host with several addresses might answer from another one.
void append_source(msghdr& message, const IpAddress& local) {
  if (local.is_v4()) {
    in_pktinfo info{};
    std::memcpy(&info.ipi_spec_dst, local.bytes().data(), sizeof(info.ipi_spec_dst));
    append_control(message, IPPROTO_IP, IP_PKTINFO, info);
  } else {
    in6_pktinfo info{};
    std::memcpy(&info.ipi6_addr, local.bytes().data(), sizeof(info.ipi6_addr));
    append_control(message, IPPROTO_IPV6, IPV6_PKTINFO, info);
  }
}

// What recvmmsg() fills. All sockets share one, since only the main loop has any. Only the pages that are used take
// memory.
struct ReceiveBatch {
  // It is static, so that it is there when memory is short.
  static ReceiveBatch& shared() {
    static ReceiveBatch batch;
    return batch;
  }

  // Resets the headers that the last call has changed. While there is no memory for a whole batch, it takes one
  // datagram at a time.
  void prepare() {
    if (!buffers) {
      buffers = memory::allocate_payload(kReceiveBatch * kMaxDatagram);
      used = size = buffers ? kReceiveBatch : 1;
    }
    for (std::size_t i = 0; i < used; ++i) {
      vectors.at(i) = {.iov_base = buffers ? buffers.get() + (i * kMaxDatagram) : spare.data(),
                       .iov_len = kMaxDatagram};
      headers.at(i).msg_hdr = {.msg_name = names.at(i).get(),
                               .msg_namelen = sizeof(sockaddr_in6),
                               .msg_iov = &vectors.at(i),
                               .msg_iovlen = 1,
                               .msg_control = &controls.at(i),
                               .msg_controllen = sizeof(Control),
                               .msg_flags = 0};
    }
    used = 0;
  }

  std::size_t size = 0;
  std::size_t used = 0;
  std::array<mmsghdr, kReceiveBatch> headers;
  std::array<iovec, kReceiveBatch> vectors;
  std::array<SockAddr, kReceiveBatch> names;
  std::array<Control, kReceiveBatch> controls;
  std::array<DatagramSocket::Message, kReceiveBatch> messages;
  memory::Block buffers;
  std::array<char, kMaxDatagram> spare;
};

class LinuxDatagramSocket final : public DatagramSocket, public event::FdWatcher {
 public:
  static Opened adopt(event::Loop& loop, os::Descriptor fd, bool connected, Callbacks& callbacks) {
    auto socket = std::make_unique<LinuxDatagramSocket>(loop, std::move(fd), connected, callbacks);
    if (const auto error = socket->start_watching(EPOLLIN)) return std::unexpected(error);
    return socket;
  }

  LinuxDatagramSocket(event::Loop& loop, os::Descriptor descriptor, bool connected, Callbacks& callbacks)
      : FdWatcher(loop, std::move(descriptor)),
        callbacks_(callbacks),
        // A kernel without GRO may lack GSO too, and would send the joined datagrams as one.
        max_segment_(set_option(fd(), SOL_UDP, UDP_GRO, 1) ? kMaxSegmentedBytes : 0),
        connected_(connected) {}

  Sent send(Datagrams datagrams, const DatagramPeer* to) override {
    Sent sent;
    while (!datagrams.empty()) {
      const auto result = send_some(datagrams.first(std::min(datagrams.size(), kMaxSegments)), to);
      if (result) {
        sent.datagrams += result->datagrams;
        sent.bytes += result->bytes;
        datagrams = datagrams.subspan(result->datagrams);
      } else if (segment_count(datagrams, max_segment_) > 1 &&
                 (result.error() == EINVAL || result.error() == EMSGSIZE || result.error() == EIO)) {
        // A segment must fit the path's MTU, and the device must compute checksums.
        max_segment_ = result.error() == EIO ? 0 : datagrams.front().size() - 1;
      } else if (result.error() == EMSGSIZE) {
        datagrams = datagrams.subspan(1);
      } else {
        if (connected_ && result.error() != EAGAIN && result.error() != ENOBUFS) fail(result.error());
        break;
      }
    }
    return sent;
  }

  void never_segment() override { max_segment_ = 0; }
  [[nodiscard]] std::optional<std::uint32_t> descriptor() const override { return fd(); }
  bool share_port(bool shared) override { return exchange_reuse_port(fd(), shared); }

  // How many datagrams the kernel has dropped since the last call. SO_RXQ_OVFL would tell that with each datagram, but
  // a kernel with hardened usercopy, such as Debian's 6.1, then kills the process at one from a local tunnel.
  std::uint32_t take_lost() {
    const auto memory = get_option<std::array<std::uint32_t, SK_MEMINFO_VARS>>(fd(), SOL_SOCKET, SO_MEMINFO);
    const auto before = std::exchange(lost_, memory[SK_MEMINFO_DROPS]);
    return lost_ - before;
  }

 private:
  // One sendmmsg() for up to kMaxSegments datagrams. The error is an errno value.
  std::expected<Sent, int> send_some(Datagrams datagrams, const DatagramPeer* to) {
    std::array<mmsghdr, kMaxSegments> headers;
    std::array<iovec, kMaxSegments> vectors;
    std::array<Control, kMaxSegments> controls;
    auto name = to != nullptr ? SockAddr(to->remote) : SockAddr();
    std::ranges::transform(datagrams, vectors.begin(), [](std::string_view bytes) {
      return iovec{.iov_base = const_cast<char*>(bytes.data()), .iov_len = bytes.size()};  // NOLINT(*-const-cast)
    });
    unsigned count = 0;
    for (std::size_t next = 0; next < datagrams.size(); ++count) {
      auto& message = headers.at(count).msg_hdr;
      message = {.msg_name = to != nullptr ? name.get() : nullptr,
                 .msg_namelen = to != nullptr ? name.size() : 0,
                 .msg_iov = &vectors.at(next),
                 .msg_iovlen = segment_count(datagrams.subspan(next), max_segment_),
                 .msg_control = &(controls.at(count) = {}),
                 .msg_controllen = 0,
                 .msg_flags = 0};
      if (to != nullptr) append_source(message, to->local);
      if (message.msg_iovlen > 1)
        append_control(message, SOL_UDP, UDP_SEGMENT, static_cast<std::uint16_t>(datagrams[next].size()));
      next += message.msg_iovlen;
    }
    const int done = os::retry_interrupted([&] { return sendmmsg(fd(), headers.data(), count, 0); });
    if (done < 0) return std::unexpected(errno);
    Sent sent;
    for (const auto& header : std::span(headers).first(static_cast<std::size_t>(done))) {
      sent.datagrams += header.msg_hdr.msg_iovlen;
      sent.bytes += header.msg_len;
    }
    return sent;
  }

  void fail(int code) {
    error_ = Error::from_system(code);
    turns_.wait(turn_);
  }

  void on_events(std::uint32_t /*events*/) override { receive(); }

  void receive() {
    if (!turns_.has_turn(turn_)) return;
    auto& batch = ReceiveBatch::shared();
    batch.prepare();
    const int count = os::retry_interrupted(
        [&] { return recvmmsg(fd(), batch.headers.data(), static_cast<unsigned>(batch.size), 0, nullptr); });
    turns_.spend(static_cast<std::size_t>(std::max(count, 0)) + 1);  // the system call costs something too
    if (count < 0) {
      // The system reports an error ahead of the datagrams that came before it, so those are read first.
      if (errno != EAGAIN) {
        fail(errno);
      } else if (const auto error = std::exchange(error_, {})) {
        callbacks_.on_error(error);
      }
      return;
    }
    batch.used = static_cast<std::size_t>(count);
    if (batch.used == batch.size || error_) turns_.wait(turn_);
    std::size_t bytes = 0;
    for (std::size_t i = 0; i < batch.used; ++i) {
      auto& message = batch.messages.at(i);
      message.bytes = {static_cast<const char*>(batch.vectors.at(i).iov_base), batch.headers.at(i).msg_len};
      bytes += message.bytes.size();
      if (!connected_) message.peer.remote = batch.names.at(i).endpoint();
      read_controls(batch.headers.at(i).msg_hdr, message);
    }
    const bool may_have_been_full = batch.used >= std::min(batch.size, kLongQueue) || bytes >= kLongQueueBytes;
    callbacks_.on_messages(std::span(batch.messages).first(batch.used), may_have_been_full ? take_lost() : 0);
  }

  static void read_controls(msghdr& header, Message& message) {
    const auto address = [](const auto& field) {
      return IpAddress::from_bytes({reinterpret_cast<const std::uint8_t*>(&field), sizeof(field)});
    };
    message.segment_size = 0;
    for (auto* each = CMSG_FIRSTHDR(&header); each != nullptr; each = CMSG_NXTHDR(&header, each)) {
      const auto is = [each](int level, int type) { return each->cmsg_level == level && each->cmsg_type == type; };
      if (is(IPPROTO_IP, IP_PKTINFO)) message.peer.local = address(control_value<in_pktinfo>(each).ipi_spec_dst);
      if (is(IPPROTO_IPV6, IPV6_PKTINFO)) message.peer.local = address(control_value<in6_pktinfo>(each).ipi6_addr);
      if (is(SOL_UDP, UDP_GRO)) message.segment_size = control_value<unsigned>(each);
    }
  }

  Callbacks& callbacks_;
  event::Turns& turns_ = loop().shared<DatagramTurns>();
  event::Call turn_ = event::Call::to<&LinuxDatagramSocket::receive>(this);
  std::size_t max_segment_;
  Error error_;
  std::uint32_t lost_ = 0;  // the kernel's count, since the socket was made
  bool connected_;
};

void enlarge_buffers(int fd) {
  set_option(fd, SOL_SOCKET, SO_RCVBUF, kDatagramBuffer);
  set_option(fd, SOL_SOCKET, SO_SNDBUF, kDatagramBuffer);
}

os::Descriptor open_udp(const IpAddress& address) {
  os::Descriptor fd(socket(address.is_v4() ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd) return fd;
  enlarge_buffers(fd.get());
  // The relay cannot tell the sender that a datagram is too large for the next path, so routers may fragment it.
  if (address.is_v4()) {
    set_option(fd.get(), IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DONT);
  } else {
    set_option(fd.get(), IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DONT);
  }
  return fd;
}

}  // namespace

DatagramSocket::Opened DatagramSocket::listen(event::Loop& loop, const Endpoint& at, bool reuse_port,
                                              Callbacks& callbacks) {
  const SockAddr address(at);
  auto fd = open_udp(at.address);
  const int raw = fd.get();
  const bool bound = fd && (!reuse_port || set_option(raw, SOL_SOCKET, SO_REUSEPORT, 1)) &&
                     (at.address.is_v4() ? set_option(raw, IPPROTO_IP, IP_PKTINFO, 1)
                                         : set_option(raw, IPPROTO_IPV6, IPV6_V6ONLY, 1) &&
                                               set_option(raw, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1)) &&
                     bind(raw, address.get(), address.size()) == 0;
  if (!bound) return std::unexpected(os::last_error());
  return LinuxDatagramSocket::adopt(loop, std::move(fd), false, callbacks);
}

DatagramSocket::Opened DatagramSocket::connect(event::Loop& loop, const Endpoint& to, Callbacks& callbacks) {
  const SockAddr address(to);
  auto fd = open_udp(to.address);
  if (!fd || ::connect(fd.get(), address.get(), address.size()) != 0) return std::unexpected(os::last_error());
  // A free local port in the ephemeral range can be given to this very socket, which would then echo.
  if (local_endpoint(fd.get()) == to) return std::unexpected(Error::refused());
  return LinuxDatagramSocket::adopt(loop, std::move(fd), true, callbacks);
}

DatagramSocket::Opened DatagramSocket::inherit(event::Loop& loop, int descriptor, Callbacks& callbacks) {
  SockAddr peer;
  const bool connected = getpeername(descriptor, peer.get(), peer.size_out()) == 0;
  set_option(descriptor, SOL_SOCKET, SO_RXQ_OVFL, 0);  // the release before has turned it on
  enlarge_buffers(descriptor);
  auto socket = LinuxDatagramSocket::adopt(loop, os::Descriptor(descriptor), connected, callbacks);
  if (socket) static_cast<LinuxDatagramSocket&>(**socket).take_lost();
  return socket;
}

std::string DatagramSocket::advice(Error error, const Endpoint& at, std::string_view bind) {
  if (error.kind() != Error::Kind::in_use) return Listener::advice(error, at, bind);
  return fmt::format(
      "Another program has this port (`ss -lunp sport = :{}` names it). Stop it, or choose an address with {}.{}",
      at.port, bind,
      at.port == 4789 || at.port == 8472
          ? "\nIf that names none, a VXLAN device has it: a host that is a node itself cannot relay VXLAN."
          : "");
}

}  // namespace towline::net
