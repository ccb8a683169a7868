#include "proxy/net/tcp/socket_linux.hpp"
#include "proxy/upgrade/sockets.hpp"

namespace towline::upgrade {

template <>
struct Conversion<net::LinuxSocket> {
  using Socket = net::LinuxSocket;

  static saved::Socket save(const Socket& socket) {
    const auto& [dialled_port, first_window_left, setup, input, output, reads, readable, writable, fin_before_failure] =
        socket.state_;
    return {
        .id = id_of(static_cast<const net::Socket*>(&socket)),
        .descriptor = static_cast<std::uint32_t>(socket.fd()),
        .error = static_cast<std::uint16_t>(-socket.error().uv_code()),
        .dialled_port = dialled_port,
        .connected = socket.connected(),
        .resets = socket.resets(),
        .writing_ended = output == Socket::Output::ended,
        .fin_before_failure = fin_before_failure,
        .urgent = reads == Socket::Reads::after_urgent,
        .path_checked = first_window_left == 0,
        .kept_alive = setup == Socket::Setup::kept_alive,
        .watch = saved::Watch{
            .serial = socket.serial(), .input = std::to_underlying(input), .readable = readable, .writable = writable}};
  }

  static Error restore(Socket& socket, const saved::Socket& record) {
    auto& state = socket.state_;
    state = {.dialled_port = record.dialled_port,
             .first_window_left = record.path_checked ? std::uint16_t{0} : Socket::kFirstWindow,
             .setup = record.connected && record.kept_alive ? Socket::Setup::kept_alive : Socket::Setup::holds_ack,
             .output = record.writing_ended ? Socket::Output::ended : Socket::Output::open,
             .reads = record.urgent ? Socket::Reads::after_urgent : Socket::Reads::may_splice,
             .fin_before_failure = record.fin_before_failure};
    if (record.watch && socket.keep_watching(record.watch->serial)) {
      state.input = std::min(static_cast<Socket::Input>(record.watch->input), Socket::Input::at_end);
      state.readable = record.watch->readable;
      state.writable = record.watch->writable;
      if (state.setup == Socket::Setup::holds_ack) socket.yield();           // no event may come to release it
    } else if (const auto error = socket.start_watching(Socket::kEvents)) {  // which reports its readiness anew
      return error;
    }
    if (record.connected) socket.set_connected();
    if (record.error != 0) socket.fail_with(record.error);
    socket.record_resets(record.resets);
    socket.check_later();
    return {};
  }
};

bool save_tcp(const net::Socket& socket, std::vector<saved::Socket>& sockets) {
  const auto* tcp = dynamic_cast<const net::LinuxSocket*>(&socket);
  if (tcp != nullptr) sockets.push_back(Conversion<net::LinuxSocket>::save(*tcp));
  return tcp != nullptr;
}

std::unique_ptr<net::Socket> restore_tcp(event::Loop& loop, const saved::Socket& record, int descriptor) {
  if (descriptor < 0) return nullptr;
  auto socket = std::make_unique<net::LinuxSocket>(loop, os::Descriptor(descriptor));
  if (Conversion<net::LinuxSocket>::restore(*socket, record)) return nullptr;
  return socket;
}

}  // namespace towline::upgrade
