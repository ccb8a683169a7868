#include "proxy/event/async_queue.hpp"

namespace towline::event {

Error AsyncQueue::open(uv_loop_t* loop) {
  int status = 0;
  wake_ = make_handle<uv_async_t>(this, status, [&](uv_async_t* handle) {
    return uv_async_init(loop, handle, [](uv_async_t* woken) { static_cast<AsyncQueue*>(woken->data)->deliver(); });
  });
  return Error::from_uv(status);
}

void AsyncQueue::close() {
  const std::scoped_lock lock(mutex_);
  wake_.reset();
  tasks_.clear();
}

void AsyncQueue::post(Task task) {
  const std::scoped_lock lock(mutex_);
  if (!wake_) return;
  tasks_.push_back(std::move(task));
  uv_async_send(wake_.get());
}

void AsyncQueue::deliver() {
  std::vector<Task> tasks;
  {
    const std::scoped_lock lock(mutex_);
    tasks.swap(tasks_);
  }
  for (auto& task : tasks) task();
}

}  // namespace towline::event
