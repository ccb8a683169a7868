#include "proxy/event/loop.hpp"

#include <fmt/core.h>
#include <uv.h>

#include <utility>

#include "proxy/event/poller.hpp"

namespace towline::event {

Result<std::unique_ptr<Loop>> Loop::create() {
  const auto failure = [](Error error) {
    return problem(fmt::format("cannot start the event loop: {}", error.text()),
                   "Raise this process's limits on descriptors and memory.");
  };
  auto uv = std::make_unique<uv_loop_t>();
  if (const int status = uv_loop_init(uv.get()); status != 0) return failure(Error::from_uv(status));
  std::unique_ptr<Loop> loop(new Loop(std::move(uv)));
  auto poller = Poller::create(loop->uv());
  if (!poller) return failure(poller.error());
  loop->poller_ = std::move(*poller);
  auto mailbox = Mailbox::open(loop->uv());
  if (!mailbox) return failure(mailbox.error());
  loop->mailbox_ = std::move(*mailbox);
  return loop;
}

Loop::Loop(std::unique_ptr<uv_loop_s> uv) : uv_(std::move(uv)) {}

Loop::~Loop() {
  thread_.take();
  run_deferred();
  shared_.clear();
  if (mailbox_) mailbox_->close();
  poller_.reset();
  uv_run(uv(), UV_RUN_DEFAULT);  // finishes the closes
  uv_loop_close(uv());
}

void Loop::run() {
  thread_.take();
  run_deferred();
  while (!stopping_) run_iteration();
  stopping_ = false;
}

void Loop::run_iteration() {
  ++iteration_;
  CallQueue due;
  due.take_all_from(next_iteration_);
  poller_->poll(due.empty());
  due.run_all();
  run_deferred();
}

void Loop::stop() {
  assert(is_this_thread());
  stopping_ = true;
  poller_->stay_awake();
}

void Loop::defer(Task task) {
  assert(is_this_thread());
  deferred_tasks_.push_back(std::move(task));
  poller_->stay_awake();
}

void Loop::defer(Call& call) {
  assert(is_this_thread());
  deferred_calls_.push(call);
  poller_->stay_awake();
}

void Loop::defer(CallQueue& calls) {
  assert(is_this_thread());
  deferred_calls_.take_all_from(calls);
  poller_->stay_awake();
}

void Loop::call_next_iteration(Call& call) {
  assert(is_this_thread());
  next_iteration_.push(call);
  poller_->stay_awake();
}

Duration Loop::now() const {
  assert(is_this_thread());
  return Duration(uv_now(uv()));
}

void Loop::run_deferred() {
  while (!deferred_calls_.empty() || !deferred_tasks_.empty()) {
    deferred_calls_.run_all();
    for (auto& task : std::exchange(deferred_tasks_, {})) task();
  }
}

}  // namespace towline::event
