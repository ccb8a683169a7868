#include "proxy/event/work.hpp"

#include <atomic>
#include <system_error>

#include "proxy/os/exec.hpp"

namespace towline::event {
namespace {

std::atomic<bool>& abandoned() {
  static std::atomic<bool> flag = false;
  return flag;
}

}  // namespace

Work::~Work() {
  abandon();
}

void Work::abandon() {
  if (!thread_.joinable()) return;
  thread_.detach();
  abandoned() = true;
}

bool Work::any_abandoned() {
  return abandoned();
}

bool Work::launch(std::move_only_function<Task()> work) {
  abandon();
  running_ = std::make_shared<Work*>(this);
  try {
    const os::BlockedSignals for_the_main_thread;
    thread_ =
        std::thread([blocking = std::move(work), mailbox = loop_.mailbox(), owner = std::weak_ptr(running_)]() mutable {
          mailbox->post([done = blocking(), owner]() mutable {
            const auto job = owner.lock();
            if (!job) return;
            // The join is brief, since posting was the thread's last step. Under Wine, a thread that ends just as the
            // process does can crash it.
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

}  // namespace towline::event
