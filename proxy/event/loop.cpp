#include "proxy/event/loop.hpp"

#include <fmt/core.h>
#include <uv.h>

#include "proxy/event/async_queue.hpp"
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
  if (const auto error = loop->async_queue_->open(loop->uv())) return failure(error);
  return loop;
}

Loop::Loop(std::unique_ptr<uv_loop_s> uv) : uv_(std::move(uv)), async_queue_(std::make_shared<AsyncQueue>()) {}

Loop::~Loop() {
  run_deferred();
  async_queue_->close();
  poller_.reset();
  uv_run(uv(), UV_RUN_DEFAULT);  // finishes the closes
  uv_loop_close(uv());
}

Result<void> Loop::tune(const config::Tuning& tuning) {
  return poller_->tune(tuning);
}

void Loop::run() {
  run_deferred();
  while (!stopping_) {
    poller_->run_iteration();
    run_deferred();
  }
  stopping_ = false;
}

void Loop::stop() {
  stopping_ = true;
  poller_->stay_awake();
}

void Loop::defer(Task task) {
  deferred_.push_back(std::move(task));
  poller_->stay_awake();
}

Duration Loop::now() const {
  return Duration(uv_now(uv()));
}

void Loop::run_deferred() {
  while (!deferred_.empty()) {
    for (auto& task : std::exchange(deferred_, {})) task();
  }
}

}  // namespace towline::event
