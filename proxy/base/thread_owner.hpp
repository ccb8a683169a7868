#pragma once

#include <cassert>
#include <thread>

namespace towline {

// The one thread that may use an object, for assertions. At first that is the thread which has made it.
class ThreadOwner {
 public:
  void take() { id_ = std::this_thread::get_id(); }
  [[nodiscard]] bool is_this_thread() const { return id_ == std::this_thread::get_id(); }

 private:
  std::thread::id id_ = std::this_thread::get_id();
};

}  // namespace towline
