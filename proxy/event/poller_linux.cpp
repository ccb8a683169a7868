#include "proxy/event/poller_linux.hpp"

#include <sched.h>
#include <uv.h>

#include <algorithm>
#include <array>
#include <limits>

#include "proxy/os/scheduling.hpp"

namespace towline::event {
namespace {

constexpr std::uint64_t kLibuvToken = std::numeric_limits<std::uint64_t>::max();
constexpr int kBatch = 256;

Error add_libuv(int epoll, uv_loop_s* loop) {
  epoll_event event{.events = EPOLLIN, .data = {.u64 = kLibuvToken}};
  return epoll_ctl(epoll, EPOLL_CTL_ADD, uv_backend_fd(loop), &event) == 0 ? Error() : os::last_error();
}

}  // namespace

std::expected<std::unique_ptr<Poller>, Error> Poller::create(uv_loop_s* loop) {
  os::Descriptor epoll(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll) return std::unexpected(os::last_error());
  if (const auto error = add_libuv(epoll.get(), loop)) return std::unexpected(error);
  return std::make_unique<EpollPoller>(loop, std::move(epoll));
}

void EpollPoller::inherit(int descriptor) {
  assert(slots_.empty());
  os::Descriptor set(descriptor);
  inherited_ = !add_libuv(set.get(), loop_);
  if (inherited_) epoll_ = std::move(set);
}

Result<void> EpollPoller::tune(const config::Tuning& tuning) {
  // With one core, the program that is to answer needs it.
  policy_ = PollPolicy(os::usable_cores() > 1 ? tuning.busy_poll : tuning.busy_poll.value_or(false));
  return {};
}

int EpollPoller::look(std::span<epoll_event> events, int timeout) const {
  return epoll_wait(epoll_.get(), events.data(), static_cast<int>(events.size()), timeout);
}

int EpollPoller::wait(std::span<epoll_event> events) {
  const auto began = PollPolicy::Clock::now();
  int count = std::exchange(was_busy_, false) ? spin(events, began) : 0;
  if (count == 0) count = look(events, uv_backend_timeout(loop_));
  policy_.record_wait(PollPolicy::Clock::now() - began);
  return count;
}

int EpollPoller::spin(std::span<epoll_event> events, PollPolicy::Clock::time_point began) {
  for (auto now = began; now - began < policy_.limit(now);) {
    if (const int count = look(events, 0); count != 0) return count;
    sched_yield();  // the process that will answer may be waiting for this core
    const auto before = std::exchange(now, PollPolicy::Clock::now());
    policy_.record_yield(before, now);
  }
  return 0;
}

void EpollPoller::poll(bool may_sleep) {
  std::array<epoll_event, kBatch> events;
  // EINTR, as after SIGSTOP, counts as an iteration with no events.
  const int count = may_sleep ? wait(events) : look(events, 0);
  uv_update_time(loop_);
  bool libuv_ready = false;
  for (const auto& event : std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
    const std::uint64_t token = event.data.u64;
    if (token == kLibuvToken) {
      libuv_ready = true;
    } else if (const auto [watcher, serial] = slot(static_cast<int>(token));
               watcher != nullptr && serial == token >> 32U) {
      was_busy_ = true;
      watcher->on_events(event.events);
    }
  }
  if (libuv_ready || uv_backend_timeout(loop_) == 0) uv_run(loop_, UV_RUN_NOWAIT);
}

EpollPoller::Slot& EpollPoller::slot(int fd) {
  const auto index = static_cast<std::size_t>(fd);
  if (slots_.size() <= index) slots_.resize(index + 1);
  return slots_[index];
}

// Closing the descriptor takes it out of the epoll set.
FdWatcher::~FdWatcher() {
  if (fd_) leave_loop();
}

void FdWatcher::take_slot() {
  auto& slot = poller().slot(fd());
  slot = {.watcher = this, .serial = slot.serial + 1};
}

void FdWatcher::leave_loop() {
  poller().slot(fd()).watcher = nullptr;
  again_.cancel();
  loop_ = nullptr;
}

Error FdWatcher::control(int operation, std::uint32_t events) const {
  epoll_event event{.events = events | EPOLLET,
                    .data = {.u64 = (std::uint64_t{serial()} << 32U) | static_cast<std::uint32_t>(fd())}};
  return epoll_ctl(poller().epoll_.get(), operation, fd(), &event) == 0 ? Error() : os::last_error();
}

Error FdWatcher::start_watching(std::uint32_t events) {
  if (!fd_) return Error::from_system(EBADF);
  take_slot();
  const auto error = control(EPOLL_CTL_ADD, events);
  return error.kind() == Error::Kind::exists ? control(EPOLL_CTL_MOD, events) : error;  // it is in the inherited set
}

bool FdWatcher::keep_watching(std::uint32_t serial) {
  if (poller().inherited_) poller().slot(fd()) = {.watcher = this, .serial = serial};
  return poller().inherited_;
}

void FdWatcher::pause_watching() {
  std::ignore = control(EPOLL_CTL_MOD, 0);
  leave_loop();
}

Error FdWatcher::start_watching_on(Loop& loop, std::uint32_t events) {
  loop_ = &loop;
  return start_watching(events);
}

void FdWatcher::stop_watching() {
  std::ignore = control(EPOLL_CTL_DEL, 0);
  leave_loop();
}

void FdWatcher::resume_watching(Loop& loop, std::uint32_t events) {
  loop_ = &loop;
  take_slot();
  std::ignore = control(EPOLL_CTL_MOD, events);
}

}  // namespace towline::event
