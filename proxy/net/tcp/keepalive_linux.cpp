#include "proxy/net/tcp/keepalive_linux.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "proxy/net/socket_options_linux.hpp"
#include "proxy/net/tcp/keepalive.hpp"

namespace towline::net {
namespace {

constexpr int kChecksPerIteration = 64;
constexpr int kTcpRtoMaxMs = 44;  // the option TCP_RTO_MAX_MS, of Linux 6.15
constexpr int kMaxProbeIntervalMs = 15000;

}  // namespace

void keep_alive(int fd) {
  set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, kKeepaliveIdle.count());
  set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, kKeepaliveInterval.count());
  set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, kKeepaliveProbes);
}

// A live peer whose window is closed answers every probe, however long ago the last one was.
bool has_vanished(int fd) {
  constexpr std::chrono::milliseconds kLimit = kKeepaliveIdle + ((kKeepaliveProbes - 1) * kKeepaliveInterval);
  const auto info = get_option<tcp_info>(fd, IPPROTO_TCP, TCP_INFO);
  // Otherwise the probes of a closed window are soon two minutes apart.
  if (info.tcpi_backoff > 0) set_option(fd, IPPROTO_TCP, kTcpRtoMaxMs, kMaxProbeIntervalMs);
  const bool resent_in_vain = info.tcpi_retransmits > 1 && info.tcpi_last_data_sent < info.tcpi_last_ack_recv;
  const auto silence = std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv);
  return silence >= kLimit.count() && (resent_in_vain || info.tcpi_probes > 1);
}

PeerChecks::PeerChecks(event::Loop& loop)
    : loop_(loop), timer_(loop, [this] {
        due_.take_all_from(waiting_);
        run_some();
      }) {}

void PeerChecks::add(event::Call& check) {
  waiting_.push(check);
  if (!timer_.running()) timer_.start(kKeepaliveInterval);
}

void PeerChecks::run_some() {
  for (int count = 0; count < kChecksPerIteration && !due_.empty(); ++count) due_.run_first();
  if (!due_.empty()) loop_.call_next_iteration(more_);
}

}  // namespace towline::net
