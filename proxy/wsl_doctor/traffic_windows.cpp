// The checks that send real bytes between the host and the guest. A distro's /bin/sh cannot open a socket, so the
// guest's end is perl, which Debian and Ubuntu always have.
#include <fmt/core.h>

#include <array>
#include <future>

#include "proxy/base/text.hpp"
#include "proxy/discovery/wsl_guest.hpp"
#include "proxy/event/timer.hpp"
#include "proxy/net/socket.hpp"
#include "proxy/wsl_doctor/checks_windows.hpp"
#include "tls/crypto.hpp"

namespace towline::wsl_doctor {
namespace {

using namespace std::chrono_literals;

constexpr Duration kEchoLimit = 6s;
constexpr Duration kRedial = 100ms;
constexpr Duration kPerlLimit = 15s;
constexpr std::size_t kEchoBytes = std::size_t{256} * 1024;  // many full packets, which a wrong MTU would stop

std::string run_perl(const std::string& distro, std::string_view program, const Endpoint& address) {
  const auto output = discovery::wsl::run_in_guest(
      distro, fmt::format("perl -MIO::Socket::INET -e 'alarm 8; {}' {}; exit 0", program, address.text()), kPerlLimit);
  return output ? std::string(trim(*output)) : output.error().problem.what;
}

// Sends bytes to an echo server that is about to start, and compares what comes back.
class EchoClient final : net::SocketCallbacks {
 public:
  EchoClient(event::Loop& loop, const Endpoint& server)
      : loop_(loop), server_(server), redial_(loop, [this] { dial(); }), deadline_(loop, [this] { loop_.stop(); }) {
    while (bytes_.size() < kEchoBytes) bytes_ += tls::view(tls::random_secret());
  }

  // Returns why it failed; empty if all came back.
  std::string run() {
    redial_.start(0ms);
    deadline_.start(kEchoLimit);
    loop_.run();
    if (echoed_ == bytes_) return "";
    if (!socket_ || !socket_->connected()) return std::string(dial_error_.text());
    return fmt::format("{} of {} bytes came back{}", echoed_.size(), bytes_.size(),
                       bytes_.starts_with(echoed_) ? "" : ", and changed");
  }

 private:
  void dial() {
    auto socket = net::Socket::connect(loop_, server_, net::Socket::Retries::by_caller);
    if (!socket) {
      dial_error_ = socket.error();
      loop_.stop();
      return;
    }
    socket_ = std::move(*socket);
    socket_->set_callbacks(*this);
  }

  void on_ready() override {
    if (!socket_->connected()) {
      dial_error_ = socket_->error();
      redial_.start(kRedial);
      return;
    }
    for (net::IoResult result{.status = net::IoResult::moved};
         result.status == net::IoResult::moved && sent_ < bytes_.size(); sent_ += result.bytes)
      result = socket_->write(std::span(bytes_).subspan(sent_));
    std::array<char, 16384> piece;
    auto result = socket_->read(piece);
    for (; result.status == net::IoResult::moved && echoed_.size() < bytes_.size(); result = socket_->read(piece))
      echoed_.append(piece.data(), result.bytes);
    if (result.status != net::IoResult::blocked || echoed_.size() >= bytes_.size()) loop_.stop();
  }

  event::Loop& loop_;
  Endpoint server_;
  event::Timer redial_;
  event::Timer deadline_;
  std::unique_ptr<net::Socket> socket_;
  Error dial_error_ = Error::timed_out();
  std::string bytes_;
  std::size_t sent_ = 0;
  std::string echoed_;
};

}  // namespace

Check check_host_to_guest(const std::string& distro, const IpAddress& guest) {
  const Subject subject("host to guest");
  // Between the ports of a cluster's servers and its NodePorts.
  const auto chance = std::hash<std::string_view>()(tls::view(tls::random_secret()));
  const Endpoint server{.address = guest, .port = static_cast<std::uint16_t>(21000 + (chance % 4000))};
  const auto loop = event::Loop::create();
  if (!loop) return subject.failed(loop.error().what, loop.error().fix);
  auto guest_end = std::async(
      std::launch::async, run_perl, distro,
      "$s = IO::Socket::INET->new(LocalAddr => $ARGV[0], Listen => 1) or print(qq(the guest cannot listen: $!)), exit; "
      "$c = $s->accept; $c->print($_) while sysread $c, $_, 65536",
      server);
  const auto fault = EchoClient(**loop, server).run();
  if (fault.empty()) return subject.ok(fmt::format("{} KiB went there and back", kEchoBytes / 1024));
  const auto said = guest_end.get();
  return subject.failed(fmt::format("port {}: {}", server.port, said.empty() ? fault : said),
                        "A VPN, a security product or a firewall in the distro may be in the way. Try without each.");
}

Check check_guest_to_host(const std::string& distro, const Endpoint& relay) {
  const Subject subject("guest to host");
  // A controller answers plain HTTP with an error. The reset keeps the relay from holding a client that has gone.
  const auto said = run_perl(
      distro,
      R"($c = IO::Socket::INET->new(PeerAddr => $ARGV[0], Timeout => 3) or print($!), exit; )"
      R"($c->sockopt(SO_LINGER, pack(q(ii), 1, 0)); $c->print(qq(GET / HTTP/1.0\r\n\r\n)); vec($r, fileno $c, 1) = 1; )"
      R"(print select($r, undef, undef, 2) ? 0 + sysread($c, $_, 65536) : 0)",
      relay);
  const auto reply = parse_number(said);
  if (reply > 0U) return subject.ok(fmt::format("the controller answers the guest through {}", relay.text()));
  if (reply)
    return subject.note(fmt::format("the guest reaches {}, but no controller answers behind it yet", relay.text()));
  return subject.failed(
      fmt::format("the guest cannot reach {}: {}", relay.text(), said),
      "Pods and kubeadm dial that address. Mend the firewall's checks first. A VPN can be in the way too.");
}

}  // namespace towline::wsl_doctor
