#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "proxy/base/duration.hpp"
#include "proxy/base/problem.hpp"
#include "proxy/base/thread_owner.hpp"
#include "proxy/event/call.hpp"
#include "proxy/event/mailbox.hpp"

namespace towline::event {

class Poller;

// The libuv loop of one thread. Everything made with it must be destroyed before it.
class Loop {
 public:
  static Result<std::unique_ptr<Loop>> create();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  // Returns after stop(), and may then be called again. The loop belongs to the calling thread from here on.
  void run();
  void run_iteration();
  void stop();

  // Runs a task or calls once the running callback has returned.
  void defer(Task task);
  void defer(Call& call);
  void defer(CallQueue& calls);
  // Runs `call` in the next iteration, after the events that it finds.
  void call_next_iteration(Call& call);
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

  // The one T that all users of this loop share. It is made from the loop at the first call.
  template <class T>
  T& shared() {
    static const char key = 0;
    auto& found = shared_[&key];
    if (!found) found = std::make_shared<T>(*this);
    return *static_cast<T*>(found.get());
  }

  // Monotonic time, cached for each iteration of the loop.
  [[nodiscard]] Duration now() const;
  [[nodiscard]] std::uint64_t iteration() const { return iteration_; }
  [[nodiscard]] bool is_this_thread() const { return thread_.is_this_thread(); }
  // The only part of the loop that other threads may use.
  [[nodiscard]] const std::shared_ptr<Mailbox>& mailbox() const { return mailbox_; }

  // For low-level code that uses libuv or the poller directly.
  [[nodiscard]] uv_loop_s* uv() const { return uv_.get(); }
  [[nodiscard]] Poller& poller() const { return *poller_; }

 private:
  explicit Loop(std::unique_ptr<uv_loop_s> uv);
  void run_deferred();

  ThreadOwner thread_;
  std::unique_ptr<uv_loop_s> uv_;
  std::unique_ptr<Poller> poller_;
  std::shared_ptr<Mailbox> mailbox_;
  std::map<const char*, std::shared_ptr<void>> shared_;
  std::vector<Task> deferred_tasks_;
  CallQueue deferred_calls_;
  CallQueue next_iteration_;
  std::uint64_t iteration_ = 0;
  bool stopping_ = false;
};

}  // namespace towline::event
