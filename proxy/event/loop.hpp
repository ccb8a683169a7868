#pragma once

#include <algorithm>
#include <functional>
#include <list>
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

// The libuv loop of one thread. Everything made with it must be destroyed before it.
class Loop {
 public:
  static Result<std::unique_ptr<Loop>> create();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  // Applies the congestion and busy-poll settings. Call it before any socket is made.
  Result<void> tune(const config::Tuning& tuning);

  // Returns after stop(), and may then be called again.
  void run();
  void stop();

  // Runs `task` once the running callback has returned.
  void defer(Task task);
  // Destroys what `owner` holds once the running callback has returned, since the object's own code may be on the
  // stack. `owner` is a unique_ptr or a map's node. The object must have closed its sockets and stopped its timers, and
  // its destructor must not use the object that owned it, which may be gone by then.
  template <class Owner>
  void deferred_delete(Owner owner) {
    defer([deleted = std::move(owner)] {});
  }
  // Removes `element` from `list` now, and destroys it later as above.
  template <class T>
  void deferred_delete(std::list<T>& list, const T& element) {
    std::list<T> node;
    node.splice(node.end(), list, std::ranges::find(list, &element, [](const T& each) { return &each; }));
    deferred_delete(std::move(node));
  }

  // Monotonic time, cached for each iteration of the loop.
  [[nodiscard]] Duration now() const;

  // For low-level code that uses libuv or the poller directly.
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
