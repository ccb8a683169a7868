#include "proxy/io/poller_linux.hpp"

#include <sys/epoll.h>
#include <uv.h>

#include <algorithm>
#include <array>
#include <limits>
#include <span>

namespace towline::io {
namespace {

constexpr std::uint64_t kLibuvToken = std::numeric_limits<std::uint64_t>::max();
constexpr int kBatch = 256;

Error add(int epoll, int fd, std::uint32_t events, std::uint64_t token) {
  epoll_event event{.events = events, .data = {.u64 = token}};
  return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0 ? Error() : last_error();
}

}  // namespace

std::expected<std::unique_ptr<Poller>, Error> Poller::create(uv_loop_s* loop) {
  Descriptor epoll(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll) return std::unexpected(last_error());
  if (const auto error = add(epoll.get(), uv_backend_fd(loop), EPOLLIN, kLibuvToken)) return std::unexpected(error);
  return std::make_unique<EpollPoller>(loop, std::move(epoll));
}

void EpollPoller::turn() {
  this_turn_.swap(next_turn_);
  std::array<epoll_event, kBatch> events;
  // EINTR, as after SIGSTOP, is a turn with no events.
  const int count = epoll_wait(epoll_.get(), events.data(), kBatch, this_turn_.empty() ? uv_backend_timeout(loop_) : 0);
  uv_update_time(loop_);
  bool libuv_ready = false;
  for (const auto& event : std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
    if (event.data.u64 == kLibuvToken) {
      libuv_ready = true;
    } else {
      dispatch(event.data.u64, event.events);
    }
  }
  for (const auto waiting : this_turn_) dispatch(waiting, 0);
  this_turn_.clear();
  if (libuv_ready || uv_backend_timeout(loop_) == 0) uv_run(loop_, UV_RUN_NOWAIT);
}

std::uint64_t EpollPoller::token(int fd) const {
  const auto index = static_cast<std::size_t>(fd);
  return (std::uint64_t{slots_[index].serial} << 32U) | index;
}

void EpollPoller::dispatch(std::uint64_t token, std::uint32_t events) {
  const auto slot = slots_[static_cast<std::uint32_t>(token)];
  if (slot.watch == nullptr || slot.serial != token >> 32U) return;
  if (events == 0) slot.watch->queued_ = false;
  slot.watch->on_events(events);
}

Error Watch::start_watching(std::uint32_t events) {
  const auto index = static_cast<std::size_t>(fd());
  if (poller_.slots_.size() <= index) poller_.slots_.resize(index + 1);
  poller_.slots_[index] = {.watch = this, .serial = poller_.slots_[index].serial + 1};
  return add(poller_.epoll_.get(), fd(), events | EPOLLET, poller_.token(fd()));
}

Watch::~Watch() {
  // Closing the descriptor takes it out of the epoll set.
  const auto index = static_cast<std::size_t>(fd());
  if (index < poller_.slots_.size()) poller_.slots_[index].watch = nullptr;
}

void Watch::call_again() {
  if (!std::exchange(queued_, true)) poller_.next_turn_.push_back(poller_.token(fd()));
}

}  // namespace towline::io
