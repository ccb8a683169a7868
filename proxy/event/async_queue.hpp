#pragma once

#include <mutex>
#include <vector>

#include "proxy/base/error.hpp"
#include "proxy/event/handle.hpp"
#include "proxy/event/loop.hpp"

namespace towline::event {

// Runs tasks from other threads on the loop. It is held by shared_ptr because a hung thread
// can outlive the loop.
class AsyncQueue {
 public:
  Error open(uv_loop_t* loop);
  void close();
  // Queues `task` for the loop. Safe from any thread. After close() the task is dropped.
  void post(Task task);

 private:
  void deliver();

  std::mutex mutex_;
  Handle<uv_async_t> wake_;
  std::vector<Task> tasks_;
};

}  // namespace towline::event
