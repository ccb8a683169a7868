#include "proxy/event/congestion_linux.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <chrono>

#include "proxy/os/descriptor_linux.hpp"

namespace towline::event {
namespace {

constexpr std::chrono::microseconds kLongPath{2000};
constexpr std::size_t kMaxAlgorithm = 16;

bool set_algorithm(int fd, std::string_view name) {
  return setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name.data(), static_cast<socklen_t>(name.size())) == 0;
}

std::string algorithm_of(int fd) {
  std::array<char, kMaxAlgorithm + 1> name{};
  socklen_t size = kMaxAlgorithm;
  getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name.data(), &size);
  return name.data();
}

// Returns tcpi_min_rtt; the mean would include delayed acknowledgements. The field is read by offset, because the C
// library's tcp_info ends before it and the kernel's header clashes with the C library's.
std::chrono::microseconds least_round_trip(int fd) {
  constexpr std::size_t kOffset = 148;
  std::array<std::uint32_t, (kOffset / sizeof(std::uint32_t)) + 1> info{};
  socklen_t size = sizeof(info);
  const bool known = getsockopt(fd, IPPROTO_TCP, TCP_INFO, info.data(), &size) == 0 && size == sizeof(info);
  return known ? std::chrono::microseconds(info.back()) : std::chrono::microseconds::max();
}

}  // namespace

Result<Congestion> Congestion::choose(const std::string& setting) {
  Congestion chosen;
  const os::Descriptor trial(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const auto system = chosen.system_ = algorithm_of(trial.get());
  if (setting == "auto") {
    // Without privilege, only reno and the system's choice are sure to be allowed.
    if (system.starts_with("bbr") && (set_algorithm(trial.get(), "cubic") || set_algorithm(trial.get(), "reno"))) {
      chosen.first_ = algorithm_of(trial.get());
      chosen.for_long_paths_ = system;
    }
  } else if (setting != "system") {
    if (!set_algorithm(trial.get(), setting)) {
      const bool denied = errno == EPERM;
      return problem(fmt::format("cannot use the congestion control {}: {}", setting,
                                 denied ? "it needs CAP_NET_ADMIN" : "this kernel does not have it"),
                     fmt::format("Set congestion to auto, to system, or to one that `sysctl "
                                 "net.ipv4.tcp_{}_congestion_control` lists.",
                                 denied ? "allowed" : "available"));
    }
    chosen.first_ = setting;
  }
  return chosen;
}

void Congestion::prepare(int fd) const {
  if (!first_.empty()) set_algorithm(fd, first_);
}

void Congestion::prepare_inherited(int fd) const {
  if (const auto& wanted = first_.empty() ? system_ : first_; algorithm_of(fd) != wanted) set_algorithm(fd, wanted);
}

void Congestion::choose_for_path(int fd) const {
  if (!for_long_paths_.empty() && least_round_trip(fd) >= kLongPath) set_algorithm(fd, for_long_paths_);
}

}  // namespace towline::event
