#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "config/tuning.hpp"
#include "proxy/base/duration.hpp"
#include "proxy/base/problem.hpp"

struct uv_loop_s;

namespace towline::event {

class AsyncQueue;
class Poller;

using Task = std::move_only_function<void()>;

// The one libuv loop. Everything made with it must be destroyed before it.
class Loop {
 public:
  static Result<std::unique_ptr<Loop>> create();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  // Before any socket is made.
  Result<void> tune(const config::Tuning& tuning);

  // Returns after stop(), and may then be called again.
  void run();
  void stop();

  // Runs `task` once the running callback has returned.
  void defer(Task task);
  // Destroys an object whose own code may be on the stack.
  template <class T>
  void deferred_delete(std::unique_ptr<T> object) {
    defer([doomed = std::move(object)] {});
  }

  // Monotonic, and the same throughout one turn of the loop.
  [[nodiscard]] Duration now() const;

  // For this layer only.
  [[nodiscard]] uv_loop_s* uv() const { return uv_.get(); }
  [[nodiscard]] Poller& poller() const { return *poller_; }
  [[nodiscard]] const std::shared_ptr<AsyncQueue>& async_queue() const { return async_queue_; }

 private:
  explicit Loop(std::unique_ptr<uv_loop_s> uv);
  void run_deferred();

  std::unique_ptr<uv_loop_s> uv_;
  std::unique_ptr<Poller> poller_;
  std::shared_ptr<AsyncQueue> async_queue_;
  std::vector<Task> deferred_;
  bool stopping_ = false;
};

}  // namespace towline::event
