#include "proxy/io/job.hpp"

#include <system_error>

#include "proxy/io/mailbox.hpp"

namespace towline::io {

Job::~Job() {
  if (thread_.joinable()) thread_.detach();
}

bool Job::launch(std::move_only_function<Task()> work) {
  if (thread_.joinable()) thread_.detach();
  running_ = std::make_shared<Job*>(this);
  try {
    thread_ =
        std::thread([blocking = std::move(work), mailbox = loop_.mailbox(), owner = std::weak_ptr(running_)]() mutable {
          mailbox->post([done = blocking(), owner]() mutable {
            const auto job = owner.lock();
            if (!job) return;
            // Posting was its last act. Under Wine, a thread that ends just as the process does can crash it.
            (*job)->thread_.join();
            (*job)->running_.reset();
            done();
          });
        });
  } catch (const std::system_error&) {
    running_.reset();
  }
  return running();
}

}  // namespace towline::io
