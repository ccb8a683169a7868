#include "proxy/io/job.hpp"

#include <system_error>
#include <thread>

#include "proxy/io/mailbox.hpp"

namespace towline::io {

bool Job::launch(std::move_only_function<Task()> work) {
  running_ = std::make_shared<Job*>(this);
  try {
    std::thread([blocking = std::move(work), mailbox = loop_.mailbox(), owner = std::weak_ptr(running_)]() mutable {
      mailbox->post([done = blocking(), owner]() mutable {
        const auto job = owner.lock();
        if (!job) return;
        (*job)->running_.reset();
        done();
      });
    }).detach();
  } catch (const std::system_error&) {
    running_.reset();
  }
  return running();
}

}  // namespace towline::io
