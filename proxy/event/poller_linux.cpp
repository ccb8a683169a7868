#include "proxy/event/poller_linux.hpp"

#include <sched.h>
#include <uv.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <limits>

#include "proxy/os/scheduling.hpp"

namespace towline::event {
namespace {

constexpr std::uint64_t kLibuvToken = std::numeric_limits<std::uint64_t>::max();
constexpr int kBatch = 256;
constexpr int kLongLivedAfterMs = 500;
constexpr std::uint64_t kCheckAfterMs = 5000;
constexpr std::uint64_t kCheckGranularityMs = 1000;  // checks share their wake-ups
constexpr int kChecksPerIteration = 64;
constexpr std::size_t kDatagramsPerIteration = 128;

int fd_of(std::uint64_t token) {
  return static_cast<int>(static_cast<std::uint32_t>(token));
}

Error add(int epoll, int fd, std::uint32_t events, std::uint64_t token) {
  epoll_event event{.events = events, .data = {.u64 = token}};
  return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0 ? Error() : os::last_error();
}

}  // namespace

std::expected<std::unique_ptr<Poller>, Error> Poller::create(uv_loop_s* loop) {
  os::Descriptor epoll(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll) return std::unexpected(os::last_error());
  if (const auto error = add(epoll.get(), uv_backend_fd(loop), EPOLLIN, kLibuvToken)) return std::unexpected(error);
  return std::make_unique<EpollPoller>(loop, std::move(epoll));
}

Result<void> EpollPoller::tune(const config::Tuning& tuning) {
  auto congestion = Congestion::choose(tuning.congestion);
  if (!congestion) return std::unexpected(congestion.error());
  congestion_ = std::move(*congestion);
  // With one core, the program that is to answer needs it.
  policy_ = PollPolicy(os::usable_cores() > 1 ? tuning.busy_poll : tuning.busy_poll.value_or(false));
  return {};
}

int EpollPoller::look(std::span<epoll_event> events, int timeout) const {
  return epoll_wait(epoll_.get(), events.data(), static_cast<int>(events.size()), timeout);
}

int EpollPoller::wait(std::span<epoll_event> events) {
  if (!this_iteration_.empty() || !bulk_queue_.empty() || !datagram_queue_.empty()) return look(events, 0);
  const auto began = PollPolicy::Clock::now();
  int count = std::exchange(was_busy_, false) ? poll(events, began) : 0;
  if (count == 0) count = look(events, time_to_sleep());
  policy_.record_wait(PollPolicy::Clock::now() - began);
  return count;
}

int EpollPoller::poll(std::span<epoll_event> events, PollPolicy::Clock::time_point began) {
  for (auto now = began; now - began < policy_.limit(now);) {
    if (const int count = look(events, 0); count != 0) return count;
    sched_yield();  // the process that will answer may be waiting for this core
    const auto before = std::exchange(now, PollPolicy::Clock::now());
    policy_.record_yield(before, now);
  }
  return 0;
}

int EpollPoller::time_to_sleep() const {
  int timeout = uv_backend_timeout(loop_);
  if (!new_sockets_.empty() && (timeout < 0 || timeout > kLongLivedAfterMs)) timeout = kLongLivedAfterMs;
  if (!checks_.empty()) {
    const auto left = static_cast<int>(checks_.front().due - std::min(checks_.front().due, uv_now(loop_)));
    if (timeout < 0 || timeout > left) timeout = left;
  }
  return timeout;
}

void EpollPoller::run_iteration() {
  this_iteration_.swap(next_iteration_);
  std::array<epoll_event, kBatch> events;
  // EINTR, as after SIGSTOP, counts as an iteration with no events.
  const int count = wait(events);
  uv_update_time(loop_);
  bulk_turn_ = BulkTurn::free;
  datagram_budget_ = kDatagramsPerIteration;
  bool libuv_ready = false;
  for (const auto& event : std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
    if (event.data.u64 == kLibuvToken) {
      libuv_ready = true;
    } else {
      dispatch(event.data.u64, event.events);
    }
  }
  for (const auto waiting : this_iteration_) dispatch(waiting, 0);
  this_iteration_.clear();
  serve_datagram_queue();
  offer_bulk_turn();
  if (!new_sockets_.empty() && uv_now(loop_) >= long_lived_at_) notify_long_lived();
  run_due_checks();
  if (libuv_ready || uv_backend_timeout(loop_) == 0) uv_run(loop_, UV_RUN_NOWAIT);
}

std::size_t EpollPoller::watch_many(const std::function<void()>& make_sockets, const std::function<void()>& meanwhile) {
  std::vector<Addition> additions;
  additions_ = &additions;
  make_sockets();
  additions_ = nullptr;
  std::erase_if(additions, [&](const Addition& each) { return watcher_of(each.token) == nullptr; });
  adding_ = std::async(std::launch::async | std::launch::deferred, [&additions, epoll = epoll_.get()] {
    for (auto& each : additions) each.error = add(epoll, fd_of(each.token), each.events, each.token);
  });
  meanwhile();
  adding_.get();
  std::size_t failed = 0;
  for (const auto& each : additions) {
    auto* watcher = each.error ? watcher_of(each.token) : nullptr;
    if (watcher == nullptr) continue;
    watcher->on_watch_failed(each.error);
    watcher->call_again();
    ++failed;
  }
  return failed;
}

std::uint64_t EpollPoller::token(int fd) const {
  const auto index = static_cast<std::size_t>(fd);
  return (std::uint64_t{slots_[index].serial} << 32U) | index;
}

FdWatcher* EpollPoller::watcher_of(std::uint64_t token) const {
  const auto slot = slots_[static_cast<std::uint32_t>(token)];
  return slot.serial == token >> 32U ? slot.watcher : nullptr;
}

void EpollPoller::dispatch(std::uint64_t token, std::uint32_t events) {
  auto* watcher = watcher_of(token);
  if (watcher == nullptr) return;
  was_busy_ = true;
  if (events == 0) watcher->queued_ = false;
  watcher->on_events(events);
  if (bulk_turn_ == BulkTurn::running) bulk_turn_ = BulkTurn::spent;
}

void EpollPoller::offer_bulk_turn() {
  if (bulk_turn_ != BulkTurn::free) return;
  bulk_turn_ = BulkTurn::offered;
  while (bulk_turn_ == BulkTurn::offered && !bulk_queue_.empty()) {
    auto* watcher = watcher_of(bulk_queue_.front());
    bulk_queue_.pop_front();
    if (watcher == nullptr) continue;
    was_busy_ = true;
    watcher->queued_for_bulk_ = false;
    watcher->on_events(0);
  }
  bulk_turn_ = BulkTurn::spent;
}

void EpollPoller::serve_datagram_queue() {
  serving_datagrams_ = true;
  for (auto left = datagram_queue_.size(); left > 0 && datagram_budget_ > 0; --left) {
    auto* watcher = watcher_of(datagram_queue_.front());
    datagram_queue_.pop_front();
    if (watcher == nullptr) continue;
    watcher->queued_for_datagrams_ = false;
    watcher->on_events(0);
  }
  serving_datagrams_ = false;
}

void EpollPoller::notify_long_lived() {
  for (const auto token : std::exchange(new_sockets_, {})) {
    if (auto* watcher = watcher_of(token)) watcher->on_long_lived();
  }
}

void EpollPoller::run_due_checks() {
  for (int left = kChecksPerIteration; left > 0 && !checks_.empty() && checks_.front().due <= uv_now(loop_);) {
    auto* watcher = watcher_of(checks_.front().token);
    checks_.pop_front();
    if (watcher == nullptr) continue;
    --left;
    watcher->check_due_ = false;
    watcher->on_check();
  }
}

void FdWatcher::take_slot() {
  const auto index = static_cast<std::size_t>(fd());
  if (poller_->slots_.size() <= index) poller_->slots_.resize(index + 1);
  poller_->slots_[index] = {.watcher = this, .serial = poller_->slots_[index].serial + 1};
}

// What is queued for the old slot never arrives.
void FdWatcher::leave_slot() {
  const auto index = static_cast<std::size_t>(fd());
  if (index < poller_->slots_.size()) poller_->slots_[index].watcher = nullptr;
  queued_ = queued_for_bulk_ = queued_for_datagrams_ = check_due_ = false;
}

Error FdWatcher::start_watching(std::uint32_t events) {
  take_slot();
  if (poller_->additions_ == nullptr) return add(poller_->epoll_.get(), fd(), events | EPOLLET, poller_->token(fd()));
  poller_->additions_->push_back({.token = poller_->token(fd()), .events = events | EPOLLET, .error = {}});
  return {};
}

FdWatcher::~FdWatcher() {
  // Otherwise the thread might add another socket, which has been given this descriptor since.
  if (poller_->adding_.valid()) poller_->adding_.wait();
  leave_slot();  // closing the descriptor takes it out of the epoll set
}

void FdWatcher::set_events(std::uint32_t events) {
  epoll_event event{.events = events | EPOLLET, .data = {.u64 = poller_->token(fd())}};
  epoll_ctl(poller_->epoll_.get(), EPOLL_CTL_MOD, fd(), &event);
}

void FdWatcher::pause_watching() {
  set_events(0);
  leave_slot();
}

Error FdWatcher::start_watching_on(Loop& loop, std::uint32_t events) {
  poller_ = &EpollPoller::of(loop);
  return start_watching(events);
}

void FdWatcher::stop_watching() {
  epoll_ctl(poller_->epoll_.get(), EPOLL_CTL_DEL, fd(), nullptr);
  leave_slot();
}

void FdWatcher::resume_watching(Loop& loop, std::uint32_t events) {
  poller_ = &EpollPoller::of(loop);
  take_slot();
  set_events(events);
}

void FdWatcher::call_if_long_lived() {
  if (poller_->new_sockets_.empty()) poller_->long_lived_at_ = uv_now(poller_->loop_) + kLongLivedAfterMs;
  poller_->new_sockets_.push_back(poller_->token(fd()));
}

void FdWatcher::check_later() {
  if (std::exchange(check_due_, true)) return;
  const auto due = uv_now(poller_->loop_) + kCheckAfterMs;
  poller_->checks_.push_back({.token = poller_->token(fd()), .due = due - (due % kCheckGranularityMs)});
}

bool FdWatcher::claim_or_queue() {
  using enum EpollPoller::BulkTurn;
  auto& turn = poller_->bulk_turn_;
  if (turn == offered || (turn == free && poller_->bulk_queue_.empty())) turn = running;
  if (turn == running) return true;
  if (!std::exchange(queued_for_bulk_, true)) poller_->bulk_queue_.push_back(poller_->token(fd()));
  return false;
}

bool FdWatcher::may_receive_datagrams() {
  if (poller_->datagram_budget_ > 0 && (poller_->serving_datagrams_ || poller_->datagram_queue_.empty())) return true;
  queue_for_datagrams();
  return false;
}

void FdWatcher::record_datagrams(std::size_t count) {
  poller_->datagram_budget_ -= std::min(poller_->datagram_budget_, count + 1);  // the system call costs something too
}

void FdWatcher::queue_for_datagrams() {
  if (!std::exchange(queued_for_datagrams_, true)) poller_->datagram_queue_.push_back(poller_->token(fd()));
}

void FdWatcher::call_again() {
  if (!std::exchange(queued_, true)) poller_->next_iteration_.push_back(poller_->token(fd()));
}

}  // namespace towline::event
